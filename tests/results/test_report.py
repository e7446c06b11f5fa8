"""The HTML report."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import evocnn
from evocnn.report.classification import build_classification_report
from evocnn.storage.arrays import StoredPredictions
from evocnn.tasks.base import Predictions


def write_journal(run, events):
    (run / "journal.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))


def test_classification_report_has_class_metrics_and_top_losses():
    probabilities = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.2, 0.8, 0], [0.3, 0.7, 0]])
    predictions = Predictions(np.array([0, 0, 0, 1]), probabilities.argmax(axis=1), probabilities)
    report = build_classification_report(StoredPredictions(list("wxyz"), predictions), "abc")
    assert report.confusion_matrix.tolist() == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    assert report.classes == [
        ("a", 3, 1 / 3, 1, 0.5, "b"),
        ("b", 1, 1, 1 / 3, 0.5, None),
        ("c", 0, None, None, None, None),
    ]
    assert report.top_losses == [("y", "a", "b", 0.8), ("x", "a", "b", 0.6)]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_report_renders_offline_at_mobile_width(cli, image_run, class_names, tmp_path):
    cli("report", image_run, "--out", file := tmp_path / "report.html")
    errors, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.on("console", errors.append)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert (errors, requests) == ([], [file.as_uri()])
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.locator(".chart").count() == 5
        assert page.inner_text("h1") == "<i>run"
        names = page.locator(".confusion [scope=row]").all_text_contents()
        assert names == [name.replace("\x1b", "\\x1b") for name in sorted(class_names)]
        correct_count, error_count = (
            sum(int(text.strip() or 0) for text in page.locator(selector).all_text_contents())
            for selector in ("td.correct", "td.incorrect")
        )
        accuracy = evocnn.open(image_run).best.test["accuracy"]
        assert correct_count / (correct_count + error_count) == pytest.approx(accuracy)
        assert page.locator(".top-losses img").count() == error_count > 0


def test_report_needs_no_dataset_or_csv_and_overwrites_only_a_report(image_run, tmp_path):
    run = shutil.copytree(image_run, tmp_path / "run")
    (run / "test_predictions.csv").write_text("edited by the user")
    events = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()]
    events[2]["source"] = str(tmp_path / "missing")
    write_journal(run, events)
    html = evocnn.open(run).report(quiet=True).read_text()
    assert "Confusion matrix" in html
    assert "images are omitted" in html

    first_score = next(index for index, event in enumerate(events) if event["event"] == "scored")
    write_journal(run, events[: first_score + 1])
    assert "Best candidate so far" in evocnn.open(run).report().read_text()
    (tmp_path / "unrelated.html").write_text("not a report")
    with pytest.raises(evocnn.InputError, match="force=True"):
        evocnn.open(run).report(tmp_path / "unrelated.html")


def test_report_refreshes_a_resumed_run_and_can_omit_samples(image_run, tmp_path):
    run = evocnn.open(shutil.copytree(image_run, tmp_path / "run"))
    evocnn.resume(run.path, candidates=1, quiet=True)
    assert ".png" not in run.report(pictures=False).read_text()
    assert len(run.candidates) == 6
