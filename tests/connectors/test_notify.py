"""Notifications from end to end: real receivers, and replicas with connections of their own."""

import io
import itertools
import logging
import re
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer

from nowlab.cli.connectors import send_test
from nowlab.connectors import health
from nowlab.connectors.receiver import Receiver
from nowlab.connectors.settings import NotifySettings
from nowlab.services.notifications.letters import Letter
from nowlab_storage.admin import episodes
from tests.connectors.receivers import TOKEN, MailServer, Webhook
from tests.connectors.running import connectors, soon
from tests.support.process import TAGS
from tests.support.server import free_port

LINK = "https://plant.example/nowlab"


@pytest.fixture(autouse=True)
def _quick_reports(monkeypatch):
    monkeypatch.setattr(health, "REPORT_SECONDS", 0.2)


def table(url, name, kinds, after="0", clear_after="0"):
    keys = {"url": url, "name": name, "after": after, "clear_after": clear_after, "link": LINK}
    lines = "".join(f'{key} = "{value}"\n' for key, value in keys.items())
    return f'[[notify]]\n{lines}kinds = {kinds}\ninterval = "150ms"\ntakeover = "6s"\n'


def current(site, receiver):
    with site.database.read() as connection:
        return episodes.list_current(connection, receiver)


def state_of(site, name):
    return next((one for one in site.get("/connectors")["connectors"] if one["name"] == name), {})


@pytest.mark.slow
def test_a_fault_that_flickers_brings_each_receiver_one_message_and_one_all_clear(site, tmp_path):
    site.trained(rows=150, method="linear")
    rows, names = itertools.count(150), ("mail", "hook")

    def serve(bad):
        answer = site.predict(next(rows), **{"values": dict.fromkeys(TAGS)} if bad else {})
        assert (answer["status"] == "bad") == bad

    def all_see(bad):
        serve(bad)
        soon(lambda: all([not one.absent_for for one in current(site, n)] == [bad] for n in names))

    with MailServer() as mail, Webhook() as hook, ExitStack() as first:

        def replica(clear_after):
            urls = zip((mail.url(), hook.url()), names, strict=True)
            tables = (table(url, name, ["bad"], "600ms", clear_after) for url, name in urls)
            return connectors(site, tmp_path, "".join(tables))

        def flicker():
            all_see(bad=True)
            all_see(bad=False)
            return mail.got and hook.got

        first.enter_context(replica("1h"))
        soon(lambda: all(state_of(site, name).get("state") == "running" for name in names))
        with replica("1h"):
            soon(flicker)
            flicker()
            first.close()
            flicker()
        with replica("1h"):  # after a restart of all
            flicker()
        assert len(mail.got) == len(hook.got) == 1
        with replica("200ms"), replica("200ms"):
            soon(lambda: serve(bad=False) or time.sleep(0.1) or (mail.got[1:] and hook.got[1:]))
            soon(lambda: all(state_of(site, n)["counts"] == {"messages": 2} for n in names))

    for got in (mail.got, hook.got):
        assert [title for title, _ in got] == ["[nowlab] s: bad", "[nowlab] Over: s: bad"]
        assert all(f"{LINK}/#/sensors/s/trend" in text for _, text in got)


def test_a_receiver_that_is_down_delays_no_other_and_is_told_later(lite, tmp_path, monkeypatch):
    # Not caplog, which also listens to loggers that pass nothing on to the service's log.
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log := io.StringIO())])
    with Webhook() as down, Webhook() as up:
        down.status = 503
        down.may_answer.clear()
        tables = table(down.url(), "down", ["worker"]) + table(up.url(), "up", ["worker"])
        with connectors(lite, tmp_path, tables + 'sensors = ["s", "misspelt"]'):
            soon(lambda: up.got and down.tries)
            assert (down.tries, down.got) == (1, [])
            down.may_answer.set()
            soon(lambda: state_of(lite, "down").get("state") == "failing")
            assert "503" in state_of(lite, "down")["last_error"]
            down.status = 200
            soon(lambda: state_of(lite, "down")["state"] == "running")
    assert [title for title, _ in down.got + up.got] == 2 * ["[nowlab] No job worker is alive"]
    assert state_of(lite, "up")["last_error"] == "The sensor 'misspelt' does not exist."
    assert "connector.lost" in log.getvalue()
    shown = log.getvalue() + lite.http.get("/connectors").text + lite.http.get("/audit").text
    assert TOKEN not in shown and "hunter2" not in shown


def test_a_message_under_way_is_not_sent_again_by_the_next_leader(lite, tmp_path):
    with Webhook() as hook, ExitStack() as first:
        hook.may_answer.clear()
        first.enter_context(connectors(lite, tmp_path, table(hook.url(), "hook", ["worker"])))
        soon(lambda: hook.tries)
        first.close()
        with connectors(lite, tmp_path, table(hook.url(), "hook", ["worker"])):
            soon(lambda: state_of(lite, "hook")["state"] == "running")
            time.sleep(0.5)  # for several of its rounds
            hook.may_answer.set()
            soon(lambda: hook.got)
    assert hook.tries == 1


def test_a_connector_in_another_process_is_missed_until_it_is_forgotten(lite, tmp_path):
    (other := tmp_path / "other").mkdir()
    broker = f'[mqtt]\nname = "plant"\nhost = "127.0.0.1"\nport = {free_port()}\n'
    with connectors(lite, other, broker):
        soon(lambda: state_of(lite, "plant").get("state") == "failing")
    with Webhook() as hook, connectors(lite, tmp_path, table(hook.url(), "hook", ["connector"])):
        [(title, text)] = soon(lambda: hook.got)
        assert title == "[nowlab] The connector plant is stopped"
        assert text.endswith(f"{LINK}/#/connectors")
        lite.call("DELETE", "/connectors", name="plant")
        soon(lambda: hook.got[1:])


def test_one_refused_mailbox_does_not_fail_the_message_and_text_stays_text():
    body = "<b>1 < 2</b> & naïve"
    with MailServer() as mail:
        receiver = Receiver(
            NotifySettings(url=mail.url("nobody@plant.example,shift@plant.example"))
        )
        cause = receiver.send(Letter("Ünit 3", body, False))
    assert cause == 'Sending email to "***@***" failed.'
    assert [(title, text.strip()) for title, text in mail.got] == [("Ünit 3", body)]
    html = mail.mails[0].get_body(["html"])
    assert html is None or "<b>" not in html.get_content()


def test_the_manuals_file_takes_a_test_message(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/reference/notifications.md").read_text()
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    with MailServer() as mail, Webhook() as hook:
        hook.status = 404
        monkeypatch.setenv("TEAMS_URL", hook.url())
        file = tmp_path / "connectors.toml"
        file.write_text(example.replace("relay.example:25", f"127.0.0.1:{mail.port}"))
        with pytest.raises(typer.Exit) as ending:
            send_test(file)
    refused, sent = capsys.readouterr().out.splitlines()
    assert refused.startswith("control room: Failed") and "404" in refused
    assert (sent, mail.got[0][0], ending.value.exit_code) == ("lab: sent", "[nowlab] Test", 1)
