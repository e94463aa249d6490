"""The tutorial's code and commands run as they are printed."""

import re
import shlex

import pytest

from ordinal_ext.cli import main


@pytest.mark.parametrize("guide", ["grades", "bags", "slides"])
def test_guide(guide, request, tmp_path, monkeypatch, capsys):
    tutorial = (request.config.rootpath / "docs" / "tutorial.md").read_text(encoding="utf-8")
    page = tutorial.split(f"\n## {guide.title()}\n")[1].split("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    commands = set()
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, {})
        elif language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                program, *argv = shlex.split(line)
                assert (program, main(argv)) == ("ordinal-ext", 0), capsys.readouterr().err
                commands.add(argv[0])
            printed = capsys.readouterr().out
        elif language == "text":  # The last command's output. Its figures vary by machine.
            assert printed.splitlines()[0].split() == block.splitlines()[0].split()
    assert commands >= {"train", "cv", "evaluate", "predict"}
    assert (tmp_path / f"{guide}.png").exists()
