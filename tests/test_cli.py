import json
import re
import subprocess
import sys

import pytest

import wsms_keras as wk
from tests.helpers import CLASSES, ROOT, command, python
from wsms_keras import cli

TINY = "--model wsms_preresnet29 --option depth=11 --option width=4 --option integration=none"


def test_the_whole_job_with_no_log_noise(folder, tmp_path):
    trained = command("train", *TINY.split(), "--data", folder, "--out", tmp_path, "--epochs", 8)
    assert all(line.startswith(("Epoch", "wsms_")) for line in trained.stderr.splitlines())
    model = tmp_path / "model.keras"
    assert str(model) in trained.stdout

    scored = command("evaluate", model, "--data", folder, "--scales", "--json")
    record = json.loads(scored.stdout)
    assert record["accuracy"] == record["by_scale"][4]["accuracy"] > 0.8

    predicted = command("predict", model, folder / CLASSES[2], "--json")
    answers = json.loads(predicted.stdout)
    assert (len(answers), set(answers[0])) == (60, {"file", "label", "probabilities", "known"})

    places = "--saved-model", tmp_path / "served", "--tflite", tmp_path / "model.tflite"
    exported = command("export", model, *places, "--quantize", "int8", "--data", folder)
    assert exported.stdout.count("agrees with Keras") == 2
    assert (tmp_path / "served/1/saved_model.pb").exists()
    assert scored.stderr == predicted.stderr == exported.stderr == ""


def in_process(words, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["wsms-keras", *words.split()])
    monkeypatch.setattr("warnings.formatwarning", None)  # so that it is put back
    with pytest.raises(SystemExit) as exit:
        cli.main()
    return exit.value.code


def test_models_and_recipes_are_listed(monkeypatch, capfd):
    assert in_process("models", monkeypatch) == in_process("recipes cic", monkeypatch) == 0
    printed = capfd.readouterr().out
    assert re.search(r"\nwsms_densenet100_k24 .* 27,953,274 +8,454,528,000\n", printed)
    assert re.search(
        r"\nmobilenetv3_large +imagenet .*\n  dinov2_small +the most", printed, re.DOTALL
    )
    assert "\nlearning_rate=0.5\n" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --model nn --data digits --out run", "no model 'nn'"),
        ("train --model nin --data ./nowhere --out run", "no folder"),
        ("train --model nin --data digits --out run --epochs 0", "epochs=0"),
        ("train --model nin --data digits --out run --zoom 2 1", "smallest and a largest"),
        ("train --model nin --data digits --out run --set momentum=high", "momentum"),
        ("train --model nin --data digits --out run --set zoom=2", "zoom"),
        ("train --model nin --data digits --out run --option dropout=2", "dropout"),
        ("train --model nin --data digits --out run --option width=wide", "width"),
        ("train --model nin --data digits --out run --weights cifar", "not 'imagenet', 'cifar10'"),
        ("train --model nin --data text.keras --out run", "not an .npz"),
        ("evaluate nothing.keras --data digits", "no model at"),
        ("predict text.keras .", "not a .keras model"),
        ("export text.keras", "--saved-model DIR"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.keras").write_text("text")
    assert message in in_process(words, monkeypatch)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_demo_from_a_clean_checkout(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    subprocess.run(["make", "demo", f"PYTHON={sys.executable}"], cwd=tmp_path, check=True)
    demo = tmp_path / "runs/demo"
    assert wk.evaluate(demo, "digits").accuracy >= 0.97
    assert all((demo / name).exists() for name in ("serving/1", "digits.tflite", "report.html"))


@pytest.mark.slow
def test_a_wheel_holds_all_that_the_commands_need(run, folder, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, f"git+{ROOT.as_uri()}")
    outside = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert str(site) in python("-c", "import wsms_keras; print(wsms_keras)", **outside).stdout
    assert "cic3d" in python(site / "bin/wsms-keras", "models", **outside).stdout
    command("evaluate", run, "--data", folder, "--report", "page.html", **outside)
    assert "Confusion" in (tmp_path / "page.html").read_text()
