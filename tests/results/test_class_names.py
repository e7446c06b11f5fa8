"""The positive class, and the class names in reported metrics."""

import pytest

from evocnn import InputError
from evocnn.data.class_names import get_class_names
from evocnn.tasks.classification.positive_class import infer_positive_index
from evocnn.tasks.objective import describe_classes, format_metrics, select_objective

POSITIVE_AND_NEGATIVE_NAMES = """
    tumor notumor; TUMOR NOTUMOR; Tumor NoTumor; tumor no_tumor; glioma notumor; tumor tumor-free;
    brain_tumor nobraintumor; brain_tumor brain_notumor; Demented NonDemented;
    MildDemented NonDemented; milddemented nondemented; COVID non-COVID; COVID NONCOVID;
    Parasitized Uninfected; infected uninfected; cracked uncracked; hotdog nothotdog;
    with_mask without_mask; withmask withoutmask; mask w/o_mask; fire_images nofire; seed seedless;
    symptomatic asymptomatic; active inactive; nodule normal; nodule no_nodule; nodule nonodule;
    notch nonotch; notch ok; nodule No.Finding; noise clean; note nonote; abnormal normal;
    AbNormal Normal; infected Un-Infected; unhealthy healthy; not_ok ok; NOK OK;
    unsafe safe; irregular regular;
    atypical typical; abnormal no_finding; malignant benign; Tomato___blight Tomato___healthy;
    1_pneumonia 0_normal; tumor normal_no_tumor; tumor_positive normal_negative; HER2+ HER2-;
    covidpositive covidnegative; pos neg; positive_control negative_control; present absent;
    case control; def_front ok_front; yes no; Y N; True False; 1 0; 1 -1; defective nondefective
"""
UNDETERMINED_NAMES = """
    cat dog; nodule mass; notch scratch; north south; nose ear; uniform gradient; unicorn horse;
    door indoor; corn acorn; AB B; N S; 1 2; 0 -1; benign normal; no_entry no_parking;
    remote_control phone; nonagon square; november december; free_kick penalty; class0 class1;
    benign benign_without_callback; 猫 犬
"""


def parse_pairs(text):
    return [tuple(pair.split()) for pair in text.split(";")]


@pytest.mark.parametrize("names", parse_pairs(POSITIVE_AND_NEGATIVE_NAMES), ids=" ".join)
def test_negation_determines_the_positive_class_whatever_the_order_and_counts(names):
    for classes in (names, names[::-1]):
        for counts in ((10, 90), (90, 10)):
            positive = select_objective(classes, counts, None, None).get_positive_class(classes)
            assert positive == names[0]
            assert describe_classes(classes, {}, positive).is_positive_known


@pytest.mark.parametrize("names", parse_pairs(UNDETERMINED_NAMES), ids=" ".join)
def test_other_names_do_not_determine_the_positive_class(names):
    assert infer_positive_index(names) is infer_positive_index(names[::-1]) is None


@pytest.mark.parametrize(
    ("classes", "is_requested", "expected"),
    [
        (("a", "b"), False, "recall of a 0.2500, recall of b 0.7500"),
        (("a", "b"), True, "sensitivity (recall of a) 0.2500, specificity (recall of b) 0.7500"),
        # A released version stored this positive class.
        (("notumor", "tumor"), False, "recall of notumor 0.2500, recall of tumor 0.7500"),
    ],
)
def test_sensitivity_is_reported_only_for_a_known_positive_class(classes, is_requested, expected):
    class_info = describe_classes(classes, {}, classes[0], is_requested=is_requested)
    metrics = {"sensitivity": 0.25, "specificity": 0.75, "average_precision": 0.5}
    expected += f", average precision for {classes[0]} 0.5000"
    assert format_metrics(metrics, class_info) == expected


@pytest.mark.parametrize(
    ("source", "requested", "expected_index"),
    [
        ("pneumoniamnist", None, 1),
        ("pneumoniamnist", "normal", 0),
        ("breastmnist", None, 0),
        ("breastmnist", "1", 1),
    ],
)
def test_builtin_classes_are_selected_by_name_or_number(source, requested, expected_index):
    objective = select_objective(("0", "1"), (5, 5), None, requested, get_class_names(source))
    assert objective.positive_index == expected_index


def test_unknown_positive_class_error_lists_numbers_and_names():
    with pytest.raises(InputError, match=r"0 \(normal\)', '1 \(pneumonia\)"):
        select_objective(("0", "1"), (5, 5), None, "flu", get_class_names("pneumoniamnist"))
