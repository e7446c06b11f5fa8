"""The published names of the built-in datasets' numbered classes.

The numbers remain the labels, which the fingerprint, the CSV files and `CLASSES` contain. The
labels of CIFAR-10 are names already, and those of the digits and RetinaMNIST have no other name.
"""

_ORGANS = (
    "bladder; femur-left; femur-right; heart; kidney-left; kidney-right; liver; lung-left; "
    "lung-right; pancreas; spleen"
)

_CLASS_NAMES = {
    "fashion-mnist": (
        "T-shirt/top; Trouser; Pullover; Dress; Coat; Sandal; Shirt; Sneaker; Bag; Ankle boot"
    ),
    "bloodmnist": (
        "basophil; eosinophil; erythroblast; immature granulocytes; lymphocyte; monocyte; "
        "neutrophil; platelet"
    ),
    "breastmnist": "malignant; normal, benign",
    "dermamnist": (
        "actinic keratoses and intraepithelial carcinoma; basal cell carcinoma; "
        "benign keratosis-like lesions; dermatofibroma; melanoma; melanocytic nevi; "
        "vascular lesions"
    ),
    "octmnist": "choroidal neovascularization; diabetic macular edema; drusen; normal",
    "organamnist": _ORGANS,
    "organcmnist": _ORGANS,
    "organsmnist": _ORGANS,
    "pathmnist": (
        "adipose; background; debris; lymphocytes; mucus; smooth muscle; normal colon mucosa; "
        "cancer-associated stroma; colorectal adenocarcinoma epithelium"
    ),
    "pneumoniamnist": "normal; pneumonia",
    "tissuemnist": (
        "collecting duct, connecting tubule; distal convoluted tubule; "
        "glomerular endothelial cells; interstitial endothelial cells; leukocytes; podocytes; "
        "proximal tubule segments; thick ascending limb"
    ),
}


def get_class_names(source: str) -> dict[str, str]:
    """Return the class names by label, or no names unless `source` is such a built-in dataset."""
    names = _CLASS_NAMES[source].split("; ") if source in _CLASS_NAMES else []
    return {str(label): name for label, name in enumerate(names)}
