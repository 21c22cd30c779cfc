"""The commands and config files of docs/machine-health.md and docs/listening.md."""

import re
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import signal

from mdetorch.cli.arguments import parse_arguments
from mdetorch.cli.listen_config import load_listen_config
from mdetorch.synthetic.faults import generate_fault

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"
SAMPLE_RATE = 8000


def read_code_blocks(language, page="machine-health.md"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text(encoding="utf-8"), re.DOTALL)


def generate_pump_audio(seed, fault_kind=None):
    """20 s of hum and rumble, with a fault of `fault_kind` from 8 to 14 s."""
    rng = np.random.default_rng(seed)
    time = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    audio = np.sin(2 * np.pi * 150 * time) + signal.lfilter([1], [1, -0.8], rng.normal(size=len(time)))
    if fault_kind:
        audio[8 * SAMPLE_RATE : 14 * SAMPLE_RATE] += generate_fault(fault_kind, 6 * SAMPLE_RATE, SAMPLE_RATE)
    return (500 * audio).astype(np.int16)


@pytest.mark.filterwarnings("ignore:.*too short for a target")
def test_machine_health_guide_runs_from_training_to_alert_and_fine_tuning(
    run_command, start_service, broker, webhook, mock_sound_card, scrape_metrics, wait_until, tmp_path, monkeypatch
):
    def run_block(block):
        """Run each line of `block`, and return the last one's standard output."""
        for line in block.splitlines():
            result = run_command(*shlex.split(line)[1:])
            assert result.status == 0, result.stderr
        return result.stdout

    def run_listen(line, audio):
        mock_sound_card(audio)
        _, _, model, *options = shlex.split(line)
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):  # restores what `start_service` replaces
            service = start_service(*options, model=model)
            service.wait_for_records("lost", reason="gone")
            return scrape_metrics(service), service.stop()

    monkeypatch.chdir(tmp_path)
    recordings_by_directory = {
        "normal": map(generate_pump_audio, range(4)),
        "other_days": map(generate_pump_audio, range(4, 7)),
        "faults": [generate_pump_audio(7, "impacts")],
    }
    for directory, recordings in recordings_by_directory.items():
        Path(directory).mkdir()
        for index, audio in enumerate(recordings):
            soundfile.write(f"{directory}/{index}.wav", audio, SAMPLE_RATE)
    setup_block, summary_block, listen_block, finetune_block = read_code_blocks("sh")
    assert "irregular" in run_block(setup_block)
    *normal_scores, fault_score = pd.read_csv(StringIO(run_block(summary_block))).score
    assert fault_score > max(normal_scores)
    assert Path("trend.html").is_file()

    (config,) = read_code_blocks("yaml")
    config = re.sub(r"https://\S+", webhook.url, re.sub(r"mqtt://[^/]+", broker.url, config)).replace("9300", "0")
    assert ".example" not in config
    Path("site.yaml").write_text(config)
    assert listen_block.strip() in read_code_blocks("ini")[0]
    messages = broker.subscribe()
    metrics, service = run_listen(listen_block, generate_pump_audio(8, "whine"))
    assert metrics["events_total", "pump", "irregular"] >= 1
    assert "tone" in service.read_records("end")[0]["reason"]
    wait_until(lambda: {"hall-2/pump/start", "hall-2/pump/end", "hall-2/pump/lost"} <= {topic for topic, _ in messages})
    assert webhook.records == service.read_records()
    names = re.findall(r"mdetorch_(\w+)", (DOCS_DIRECTORY / "machine-health.md").read_text(encoding="utf-8"))
    assert set(names) - {"score"} <= {name for name, *_ in metrics}  # a disconnected input has no score

    shutil.move("clips", "harmless")
    assert "irregular" in run_block(finetune_block)
    _, service = run_listen(listen_block.replace("pump.ckpt", "pump-2.ckpt"), generate_pump_audio(9, "whine"))
    assert service.read_events() == []


def test_documented_config_file_is_parsed(tmp_path):
    (tmp_path / "site.yaml").write_text(*read_code_blocks("yaml", "listening.md"))
    options, (_, fan, yard) = load_listen_config(
        parse_arguments(["listen", "pump.ckpt", "--config", str(tmp_path / "site.yaml")])
    )
    assert (options.alert_on, options.metrics_port) == (["irregular"], 9300)
    assert (fan.source, fan.channel, fan.model, fan.sensitivity) == ("USB", 1, str(tmp_path / "fan.ckpt"), -1)
    assert (yard.model, yard.sensitivity, yard.threshold) == ("pump.ckpt", None, [("voice", 0.5)])
