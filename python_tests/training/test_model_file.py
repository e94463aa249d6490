import copy
import json
import pickle
import pickletools
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.exceptions import NotFittedError

from ordinal_ext.settings import integer, setting
from ordinal_ext.training import CNNPOR, ConvMPT, load
from ordinal_ext.training.engine import archive
from python_tests.training import samples

FIXTURES = Path(__file__).parent / "format_1"
X, Y = samples.graded_table()
IMAGES, IMAGE_Y = samples.graded_images()
BAGS, BAG_Y, _ = samples.planted_bags(classes=3)


def grader(**settings):
    return CNNPOR(epochs=1, random_state=0, **settings)


def pusher(**settings):
    return ConvMPT(filters=16, max_iter=20, random_state=0, **settings)


CASES = {
    "words": (
        grader(order=samples.WORDS, class_weight={"low": 2.0}, decode="median", device="cpu"),
        pd.DataFrame(X, columns=list("abcd")),
        pd.Series(np.array(samples.WORDS)[Y]),
    ),
    "numpy settings": (grader(C=np.float32(2), class_weight={np.int8(1): 3}), X, Y.astype("i1")),
    "flags": (grader(), X, Y > 0),
    "frozen": (grader(freeze_backbone=True), X, Y.astype(float)),
    "images": (grader(image_size=(4, 4)), IMAGES, IMAGE_Y),
    "dual": (pusher(window=2), BAGS, np.array(["x", "yy", "z"])[BAG_Y]),
    "minibatch": (pusher(solver="minibatch", top_k=2, activation=None), BAGS, BAG_Y > 0),
}


def outputs(model, inputs):
    if isinstance(model, CNNPOR):
        return model.predict_all(inputs)
    return model.predict(inputs), model.decision_function(inputs), model.witnesses(inputs)[0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (model, inputs, y) in CASES.items():
        model.fit(inputs, y, validation_data=(inputs, y)).metadata_ = {"label": name}
        model.save(folder / name)
    return folder


def take_apart(path):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["ordinal_ext"])
    # Copied, since the file may be written over.
    return header, {name: x.clone() for name, x in safetensors.torch.load_file(path).items()}


def put_together(path, header, tensors):
    """With the checksum right, so that the loader must look."""
    if type(header.get("format_version")) is int:
        header["sha256"] = archive.checksum(header, tensors)
    path.write_bytes(safetensors.torch.save(tensors, {"ordinal_ext": json.dumps(header)}))
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_saved_one_bit_for_bit(saved, name, tmp_path, monkeypatch):
    model, inputs, _ = CASES[name]
    monkeypatch.setattr(pickle, "Unpickler", None)
    state = torch.get_rng_state()
    loaded = load(saved / name)
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    for attribute in vars(model).keys() - {"network_"}:
        np.testing.assert_equal(getattr(loaded, attribute), getattr(model, attribute))
    for ours, theirs in zip(outputs(loaded, inputs), outputs(model, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (saved / name).read_bytes()


@pytest.mark.parametrize("name", ["table", "photos", "bags"])
def test_files_of_format_1_open_and_predict_as_they_did(name, tmp_path):
    expected = json.loads((FIXTURES / "expected.json").read_text())[name]
    inputs = expected["inputs"]
    if name == "photos":
        inputs = samples.saved_photos(tmp_path, np.array(inputs, dtype=np.uint8))
    labels, *numbers = outputs(load(FIXTURES / f"{name}.safetensors"), inputs)
    assert labels.tolist() == expected["labels"]
    for found, wanted in zip(numbers, expected["numbers"], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_names_only_the_public_class(saved, name):
    model, inputs, _ = CASES[name]
    content = pickle.dumps(model)
    words = {word for _, word, _ in pickletools.genops(content) if isinstance(word, str)}
    assert {word for word in words if "ordinal_ext" in word} == {"ordinal_ext.training"}
    for ours, theirs in zip(
        outputs(pickle.loads(content), inputs), outputs(model, inputs), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_setting_that_a_stored_model_lacks_takes_its_default(saved, tmp_path, monkeypatch):
    @dataclass(kw_only=True, eq=False, repr=False)
    class Later(ConvMPT):
        depth: int = setting(2, integer(1), "layers")

    content = pickle.dumps(pusher(checkpoint=tmp_path).fit(BAGS, BAG_Y))
    monkeypatch.setattr("ordinal_ext.training.ConvMPT", Later)
    assert (Later().depth, load(saved / "dual").depth, pickle.loads(content).depth) == (2, 2, 2)
    resumed = pickle.loads(content).fit(BAGS, BAG_Y)
    resumed.save(tmp_path / "later")
    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"setting 'depth' is unknown.*newer ordinal-ext"):
        load(tmp_path / "later")


def test_a_model_on_the_users_module_needs_that_module(saved, tmp_path):
    model = grader(backbone=samples.normalised_backbone()).fit(X, Y)
    model.save(tmp_path / "model")
    fresh = samples.normalised_backbone(seed=1)
    assert (load(tmp_path / "model", backbone=fresh).rank_score(X) == model.rank_score(X)).all()
    assert torch.equal(fresh[0].weight, samples.normalised_backbone(seed=1)[0].weight)
    with pytest.raises(ValueError, match=r"load\(path, backbone=module\)"):
        load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"backbone\.0\.bias is .*\[16\] in the file, but absent"):
        load(tmp_path / "model", backbone=torch.nn.Linear(4, 16))
    for name in ("flags", "dual"):
        with pytest.raises(ValueError, match="leave out backbone="):
            load(saved / name, backbone=fresh)


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        ConvMPT().save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_save_leaves_the_old_model(saved, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    CASES["dual"][0].save(tmp_path / "model")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        CASES["flags"][0].save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [(saved / "dual").read_bytes()]


def test_truncated_altered_and_foreign_files_are_named(saved, tmp_path):
    whole, path = (saved / "dual").read_bytes(), tmp_path / "model"
    for content, cause in [
        (whole[:-1], "truncated"),
        (whole[:100], "truncated"),
        (b"", "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"relu", b"tanh"), "checksum"),
        (pickle.dumps(CASES["dual"][0]), "not a safetensors file"),
        (safetensors.torch.save({"weight": torch.ones(1)}), "ordinal-ext did not write it"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"^cannot use \S*model as a model \(.*{cause}.*$"):
            load(path)
    for other, cause in [(tmp_path / "absent", "No such file"), (tmp_path, "Is a directory")]:
        with pytest.raises(ValueError, match=cause):
            load(other)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("flags", {"format_version": 4}, "format_version 4.*newer ordinal-ext"),
        ("flags", {"shape": [10**12]}, "exceed 268,435,456"),
        ("flags", {"shape": [10**8]}, "does not fit its tensors"),
        ("frozen", {"features": 10**8}, "does not fit its backbone"),
        ("images", {"shape": [3, 9000, 9000]}, "in the file, but"),
    ],
)
def test_declared_versions_and_sizes_are_checked(saved, tmp_path, name, change, message):
    header, tensors = take_apart(saved / name)
    (header if "format_version" in change else header["architecture"]).update(change)
    with pytest.raises(ValueError, match=message):
        load(put_together(tmp_path / "model", header, tensors))


ODD_VALUES = [None, True, -1, 0, 3, 2**31, 10**30, 0.5, float("nan"), "", "mlp", "photos", "O"]
ODD_VALUES += [[], {}, [[]], [1, 1], ["a", 1], [3, 10**6, 10**6], {"a": 1}]


def mutate(rng, header, tensors):
    """Change one field or tensor."""
    if rng.random() < 0.25:
        name = rng.choice(sorted(tensors))
        tensor = tensors.pop(name)
        others = [tensor[:0], tensor[:1], tensor[None], tensor.half(), tensor * torch.nan]
        tensors[rng.choice([name] * 5 + ["other"])] = rng.choice(others).contiguous()
        return
    node, key = header, rng.choice(sorted(header))
    while isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
        node = node[key]
        key = rng.choice(sorted(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)


@pytest.mark.parametrize("name", ["words", "frozen", "images", "dual"])
def test_fuzzed_files_work_or_raise_value_error(saved, tmp_path, name):
    rng, path, refused = random.Random(0), tmp_path / "model", 0
    original, whole = take_apart(saved / name), (saved / name).read_bytes()
    for trial in range(200):
        if trial % 5:
            header, tensors = copy.deepcopy(original[0]), dict(original[1])
            mutate(rng, header, tensors)
            put_together(path, header, tensors)
        else:
            at = rng.randrange(8 + int.from_bytes(whole[:8], "little"))
            path.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
        try:
            outputs(load(path), CASES[name][1][:3])
        except ValueError:
            refused += 1
        except ImportError:
            # The backbone's name was changed, so it is taken for one of timm's.
            assert take_apart(path)[0]["architecture"]["backbone"] not in ("mlp", "lenet")
    assert 100 < refused < 200
