"""The recipe for synchronous code in docs/production.md, with a reader that stops early."""

import re

import pytest

from ..support import ROOT, child, run_python

pytest.importorskip("anyio")


@pytest.fixture
def run(tmp_path):
    page = (ROOT / "docs/production.md").read_text()
    recipe = re.search(r"```python\n(# blocking\.py\n.*?)```", page, re.S)[1]
    # This sidecar's reply never ends by itself. When it is ended, `ended` gets the reason.
    argv = child("puppet", "def on_open(call): write(accept(call) + chunk(call, 1, 'a'))")
    arguments = f"{argv}, on_done=lambda summary: ended.put(summary.error.reason)"
    recipe = recipe.replace('[sys.executable, "-m", "seqlane.demo"]', arguments)
    (tmp_path / "blocking.py").write_text(f"import queue\nended = queue.Queue()\n{recipe}")

    def run(source):
        result = run_python(source, cwd=tmp_path)
        return result.returncode, result.stdout, result.stderr

    return run


def test_a_break_does_not_hold_up_the_exit(run):
    source = """
        from blocking import ended, model
        with model() as ask:
            texts = ask("Hello")
            for text in texts:
                break
        texts.close()
        print(ended.get())
    """
    assert run(source) == (0, "disconnected\n", "")


def test_closing_the_generator_cancels_its_stream(run):
    source = """
        from blocking import ended, model
        with model() as ask:
            next(texts := ask("Hello"))
            texts.close()
            print(ended.get())
    """
    assert run(source) == (0, "cancelled\n", "")
