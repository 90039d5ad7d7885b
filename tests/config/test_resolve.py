import pytest

from recil.config.resolve import resolve_settings
from recil.errors import InputError


def test_the_paper_profile_is_the_papers_protocol():
    settings = resolve_settings("exp4", {"profile": "paper"})
    assert settings.backbone == "resnet18"
    assert settings.pretrained is False
    assert settings.image_size == 224
    assert settings.batch_size == 16
    assert settings.lr == 0.1
    assert settings.augment == "flip"
    assert settings.memory_per_class == 20
    assert settings.baseline_seconds == 1800
    assert settings.epoch_scale == 1
    assert settings.joint_update == "13"
    assert settings.engine == "reference"


def test_exp3_has_a_total_budget_unless_told_otherwise():
    settings = resolve_settings("exp3", {"profile": "paper"})
    assert settings.memory_per_class is None
    assert settings.memory_total == 2000
    settings = resolve_settings("exp3", {"memory_per_class": 7})
    assert settings.memory_per_class == 7
    assert settings.memory_total is None


def test_the_data_chooses_the_profile(monkeypatch, tmp_path):
    assert resolve_settings("exp1", {}).profile == "quick"
    monkeypatch.setenv("RECIL_DATA", "photos")
    settings = resolve_settings("exp1", {})
    assert settings.profile == "practical"
    assert settings.data == str(tmp_path / "photos")
    assert settings.pretrained
    assert not resolve_settings("exp1", {"backbone": "resnet32"}).pretrained


def test_options_beat_the_file_which_beats_the_profile(tmp_path):
    file = tmp_path / "study" / "run.yaml"
    file.parent.mkdir()
    file.write_text("lr: 0.5\nseed: 7\ndata: photos\nprofile: quick\nmemory-total: 300\n")
    settings = resolve_settings("exp1", {"config": file, "seed": "9", "memory_per_class": 4})
    assert settings.lr == 0.5
    assert settings.seed == 9
    assert settings.backbone == "tiny"
    assert settings.memory_per_class == 4
    assert settings.memory_total is None
    assert settings.data == str(file.parent / "photos")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    text = "LR: 1e-3\r\nAugment: None\r\nseed: 010\r\ncontext: no\r\nincrements: [3, 2]\r\nout:\r\n"
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    settings = resolve_settings("custom", {"config": "run.yaml"})
    assert settings.lr == 0.001
    assert settings.augment == "none"
    assert settings.seed == 10
    assert settings.context == "no"
    assert settings.increments == "3,2"
    assert settings.out is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 0.1\nLR: 0.2", "line 2 sets 'lr' a second time"),
        ("", "no named settings"),
        ("lr=0.1", "no named settings"),
        ("lr: [", "not valid YAML"),
        ("lr: 0,1", "'lr' cannot be '0,1'"),
        ("batchsize: 4", "Did you mean batch_size"),
        ("experiment: exp2", "for exp2, but exp1"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_settings("exp1", {"config": "run.yaml"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increments": "3,2"}, "Run `custom`"),
        ({"sequence": "2"}, "Only exp2"),
        ({"memory_total": 10, "memory_per_class": 1}, "only one of"),
        ({"lr": "nan"}, "'lr' cannot be"),
        ({"device": "gpu"}, "cuda:N"),
        ({"meter": "plug"}, "nvml, rapl"),
        ({"context_map": "lab"}, "NAME=VALUE"),
        ({"config": "absent.yaml"}, "Cannot read"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        resolve_settings("exp4", options)


def test_method_settings_are_merged_one_by_one(tmp_path):
    (tmp_path / "run.yaml").write_text("method_settings: {margin: 1, main: {epochs: 9, lr: 2}}")
    settings = resolve_settings("exp1", {"config": "run.yaml", "method_settings": "main.lr=3"})
    assert settings.method_settings == {"margin": "1", "main.epochs": "9", "main.lr": "3"}


def test_in_a_container_the_tilde_is_the_hosts_home(monkeypatch):
    monkeypatch.setenv("RECIL_HOST_HOME", "/users/engineer")
    settings = resolve_settings("exp1", {"data": "~/photos", "out": "~/run"})
    assert settings.data == "/users/engineer/photos"
    assert str(settings.out) == "/users/engineer/run"


def test_names_take_any_letter_case():
    settings = resolve_settings("exp1", {"method": "PODNet", "backbone": "ResNet18"})
    assert settings.method == "podnet"
    assert settings.backbone == "resnet18"
    assert resolve_settings("exp1", {"method": "My.py:Own"}).method.endswith("/My.py:Own")


def test_a_context_map_may_give_a_name_several_globs():
    settings = resolve_settings("exp1", {"context_map": "lab=a*,b*,line=c*,line=d*,yard=e"})
    assert settings.context_map == {"lab": ["a*", "b*"], "line": ["c*", "d*"], "yard": ["e"]}


def test_a_plugs_url_loses_its_path(monkeypatch):
    monkeypatch.setenv("RECIL_METER", "127.0.0.1:81/relay/0?turn=off")
    assert resolve_settings("exp1", {}).meter == "http://127.0.0.1:81"
    assert resolve_settings("exp1", {"meter": "None"}).meter == "none"


def test_a_password_in_the_url_is_refused_without_being_repeated():
    with pytest.raises(InputError, match="RECIL_METER_PASSWORD") as caught:
        resolve_settings("exp1", {"meter": "http://admin:hunter2@127.0.0.1"})
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None
