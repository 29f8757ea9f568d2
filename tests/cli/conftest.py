import pytest

from ensemble_kit.cli import main
from tests.cli.houses import TABLE


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds houses.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("houses.csv", index=False)

    def run(command, status=0):
        try:
            returned = main(command.split())
        except SystemExit as exit:
            returned = exit.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run
