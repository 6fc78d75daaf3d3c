import json
import random
from pathlib import Path

import pytest

from bovwdist import InputError
from bovwdist.config.keys import known_keys
from bovwdist.config.loading import load_config, parse_override, presets
from bovwdist.config.variants import tables_of, variant_of


def test_the_presets_and_their_sweeps():
    sizes = {name: len(load_config(name).variants) for name in presets()}
    single = dict.fromkeys(["photos", "objects", "neural", "objects-neural", "fisher-2017"], 1)
    assert sizes == single | {"fisher-2017-tables": 9, "knn-2012": 7 * (180 + 5)}
    words = {
        v.channels["main"].encoding.kind: v.channels["main"].vocabulary.words
        for v in load_config("fisher-2017-tables").variants
    }
    assert words == {"fisher": 64, "vlad": 64, "vq": 1024}


@pytest.mark.parametrize("seed", range(100))
def test_set_reads_back_any_value(seed):
    draw = random.Random(seed)

    def scalar():
        word = draw.choice(["linear", "class-colour", "1x1+2x2", "a.b:c", "auto"])
        text = "".join(draw.choices('a=é "\\#[,', k=5))
        value = draw.choice(
            [draw.randrange(-9, 10**6), draw.uniform(-9, 9) * 10.0 ** draw.randrange(-9, 9), True, False]
        )
        return draw.choice([(word, word), (json.dumps(value), value), (json.dumps(text), text)])

    written, value = scalar()
    if seed % 3 == 0:
        items = [item for item in (scalar() for _ in range(4)) if not item[0].startswith('"')]
        written, value = f"[{', '.join(own for own, _ in items)}]", [own for _, own in items]
    pad = " " * draw.randrange(2)
    key, parsed = parse_override(f"{pad}svm.kernel{pad}={pad}{written}{pad}")
    assert (key, parsed, type(parsed)) == ("svm.kernel", value, type(value))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("svm.kernal=linear", "Did you mean 'svm.kernel'"),
        ("words=5", "Did you mean 'vocabulary.words'"),
        ("svm.kernel=cubic", "svm.kernel cannot be 'cubic'"),
        ("vocabulary.words=0", "vocabulary.words cannot be 0"),
        ("vocabulary.words=true", "vocabulary.words cannot be True"),
        ("vocabulary.words=[]", "empty list"),
        ("seed", "KEY=VALUE"),
        ("channels=3", "unknown config key"),
        ("svm=3", "unknown config key"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("fisher-2017", [override])


def test_signed_vectors_with_a_histogram_metric_are_refused():
    with pytest.raises(InputError, match=r"chi2 is for histograms.*fisher"):
        load_config("fisher-2017", ["classifier=knn", "knn.metric=chi2"])


@pytest.mark.parametrize("preset", ["photos", "objects"])
def test_a_shared_key_overrides_each_channels_own(preset):
    for config in (
        load_config(preset, ["vocabulary.words=5"]),
        load_config({"extends": preset, "vocabulary": {"words": 5}}),
    ):
        assert {channel.vocabulary.words for channel in config.variants[0].channels.values()} == {5}


def test_a_config_from_a_windows_editor(tmp_path):
    (path := tmp_path / "own.toml").write_bytes(b'\xef\xbb\xbfextends = "fisher-2017"\r\n[svm]\r\nc = 3\r\n')
    assert load_config(path).variants == load_config("fisher-2017", ["svm.c=3"]).variants
    path.write_text("seed = 1", "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        load_config(path)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs/config.md").read_text()
    assert [key for key in known_keys() if f"`{'.'.join(key)}`" not in page] == []


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("fisher-2017", ["features.max_points=5"], "features.max_points applies to no channel: .* of dense-sift"),
        ("photos", ["channels.colour.features.root=true"], "channels.colour.features.root applies to no channel"),
        ("photos", ["encoding.counts=true"], "not a setting of fisher or mean"),
        ("photos", ["channels.palette.vocabulary.words=8"], "not a setting of mean"),
        ("photos", ["channels.palette.vocabulary.symmetric=true"], "not a setting of hsv"),
        ("objects", ["features.options={a=1}"], "features.options applies to no channel"),
        ({"features": {"kind": "orb", "contrast": 0.1}}, ["seed=1"], "features.contrast applies to no channel"),
        ("fisher-2017", ["features.kind=sift", "features.step=2"], "features.step applies to no channel"),
    ],
)
def test_a_setting_that_no_channel_takes_is_an_error(config, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(config, overrides)


@pytest.mark.parametrize(
    ("config", "overrides", "variants"),
    [
        ("photos", ["features.root=false"], 1),  # two of its four channels take it
        ("fisher-2017", ["features.kind=sift"], 1),  # the preset's own `step` has lost its use
        ("photos", ["channels.colour.weight=0"], 1),
        ("photos", ["channels.texture.features.kind=orb"], 1),  # which cannot be mirrored
        ("photos", ["vocabulary.symmetric=[true,false]"], 2),
        ("fisher-2017", ["features.kind=[sift,dense-sift]", "features.max_points=[5,9]"], 3),
    ],
)
def test_a_setting_may_be_for_only_some_channels_or_variants(config, overrides, variants):
    assert len(load_config(config, overrides).variants) == variants


@pytest.mark.parametrize("preset", presets())
def test_a_variant_comes_back_from_its_saved_form(preset):
    for variant in load_config(preset).variants[::50]:
        assert variant_of(json.loads(json.dumps(tables_of(variant))), allowed=()) == variant
