from xml.etree import ElementTree

import pytest

from nowlab import SoftSensor
from tests.support.frames import HISTORY, LINEAR, plant

SVG = "{http://www.w3.org/2000/svg}"


def parts(plot, tag):
    return list(ElementTree.fromstring(plot._repr_svg_()).iter(SVG + tag))


def test_gains_and_the_step_response_agree_with_the_process(sensor):
    gains = sensor.gains().set_index("tag")["gain"]
    assert gains[["TI101", "FI102"]].tolist() == pytest.approx([0.5, -0.5], abs=0.15)
    settled = sensor.what_if({"TI101": 2}).iloc[-1]
    assert settled["value"] - settled["unchanged"] == pytest.approx(2 * gains["TI101"], rel=0.05)


def test_a_sensor_says_what_answers(sensor):
    [row] = sensor.serving().to_dict("records")
    assert (row["method"], row["primary"], row["rows"] >= 10) == ("linear", True, True)
    assert row["test_rmse"] > 0


def test_plots_are_whole_svg_in_which_names_stay_text(tmp_path):
    tag, target = "<b>T&1", "</svg><script>"
    frame = plant().rename(columns={"TI101": tag, "lab": target})
    sensor = SoftSensor(**LINEAR | {"target": target}).fit(frame[:HISTORY])
    backtest = sensor.backtest(frame, start=frame["time"][170])
    plots = {
        sensor.plot_trend(frame[HISTORY:]): 5,
        sensor.plot_gains(): 3,
        sensor.plot_step_response({tag: 1}): 0,
        backtest.plot_trend(): 3,
        backtest.plot_parity(): 3,
    }
    for plot, dots in plots.items():
        assert len(parts(plot, "circle")) == dots
        assert any(target in one.text for one in parts(plot, "text"))
        selectors = [line for line in parts(plot, "style")[0].text.splitlines() if "{" in line]
        assert all(line.startswith(".nowlab-figure ") for line in selectors)
    backtest.save_report(tmp_path / "report.html")
    for page in (backtest._repr_html_(), (tmp_path / "report.html").read_text()):
        assert "last lab value" in page and "<script>" not in page
