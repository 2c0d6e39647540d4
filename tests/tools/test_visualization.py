import base64
import itertools
import json
import random
import shutil
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import symbind as mx
from symbind.visualization import _diagrams, _layout

SHAPE = {"data": (1, 3, 16, 16)}
SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = [
    '<script>alert("x")</script>',
    'a" onload="b',
    "<b>",
    "a:b\\",
    "&amp; \\N",
    "nul\0\ud800",
]


def convnet():
    net = mx.sym.var("data")
    net = mx.sym.Convolution(net, kernel=(3, 3), num_filter=8, stride=(2, 2), name="conv")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, name="bn"), act_type="relu", name="act")
    net = mx.sym.elemwise_add(net, mx.sym.tanh(net, name="tanh"), name="add")
    net = mx.sym.FullyConnected(net, num_hidden=10, name="fc")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def mlp(names=("fc1", "act", "fc2"), target="cpu"):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=16, name=names[0])
    net = mx.sym.FullyConnected(mx.sym.tanh(net, name=names[1]), num_hidden=16, name=names[2])
    return net.simple_bind(mx.cpu(), "null", target=target, data=(8, 16))


def texts(html, tag):
    """Parsing as XML also shows that the markup is well formed."""
    return [each.text or "" for each in ElementTree.fromstring(html).iter(tag)]


class TestDiagram:
    def test_shows_operators_names_and_shapes(self):
        picture = mx.viz.diagram(convnet(), SHAPE, {"data": "float64"})
        assert texts(picture.html, "text")[:5] == [
            *("data", "(1, 3, 16, 16) float64"),
            *("Convolution 3x3/2x2, 8", "conv", "(1, 8, 7, 7) float64"),
        ]
        assert str(picture).startswith("7 layers, 4,170 parameters\n")

    def test_hides_weights_unless_asked(self):
        assert "bn_moving_var" not in texts(mx.viz.diagram(convnet()).html, "text")
        shown = texts(mx.viz.diagram(convnet(), hide_weights=False).html, "text")
        assert shown[:3] == ["data", "conv_weight", "conv_bias"]

    def test_a_symbol_displays_itself_with_the_shapes_that_it_knows(self):
        net = mx.sym.FullyConnected(mx.sym.var("data", shape=(0, 5)), num_hidden=3)
        assert "(?, 3)" in texts(net._repr_html_(), "text")

    def test_without_shapes_it_names_the_input_that_needs_one(self):
        assert 'shape={"tokens": ...}' in mx.viz.diagram(-mx.sym.var("tokens")).text

    @pytest.mark.parametrize(
        "lines", [["/encoder/layer.3/attention/", "self/query/MatMul_output_0"], ["x" * 20] * 2]
    )
    def test_a_long_name_takes_two_lines(self, lines):
        assert texts(mx.sym.var("".join(lines))._repr_html_(), "text") == lines

    def test_a_box_is_wide_enough_for_wide_characters(self):
        page = ElementTree.fromstring(mx.sym.var("卷积" * 10)._repr_html_())
        assert float(page.find(".//rect").get("width")) > 20 * 11

    def test_a_partial_count_of_parameters_says_so(self):
        net = mx.sym.var("data") * mx.sym.var("a_weight") + mx.sym.var("b_weight", shape=(2, 3))
        net = mx.sym.Group([net, -mx.sym.var("c_weight")])
        assert "at least 12 parameters" in mx.viz.diagram(net).text

    def test_a_graph_that_cannot_run_is_still_drawn(self):
        graph = json.loads(convnet().tojson())
        graph["nodes"][-1]["op"] = "Unheard"
        picture = mx.viz.diagram(mx.sym.load_json(json.dumps(graph)))
        assert "Unheard" in texts(picture.html, "text")
        assert "not supported: Unheard" in picture.text

    def test_an_empty_group_and_a_lone_weight(self):
        assert texts(mx.sym.var("x")[:0]._repr_html_(), "text") == []
        assert texts(mx.sym.var("fc_weight")._repr_html_(), "text") == ["fc_weight"]

    @pytest.mark.parametrize(
        ("shape", "message"),
        [({"dta": (1, 3)}, "Did you mean 'data'"), ((1, 3), "in a dict"), ({"data": (1,)}, "conv")],
    )
    def test_refuses_shapes_that_do_not_fit(self, shape, message):
        with pytest.raises(mx.MXNetError, match=message):
            mx.viz.diagram(convnet(), shape)

    def test_a_very_deep_graph_is_cut_short_and_says_so(self):
        net = mx.sym.var("x")
        for _ in range(_diagrams.MOST_BOXES + 1):
            net = -net
        picture = mx.viz.diagram(net)
        assert len(texts(picture.html, "rect")) == _diagrams.MOST_BOXES
        assert "Only the first 3,000 of 3,002" in picture.text

    def test_holds_a_still_image_for_notebooks_that_are_not_trusted(self):
        html = mx.viz.diagram(mx.sym.Group([*map(mx.sym.var, HOSTILE), convnet()])).html
        (image,) = ElementTree.fromstring(html).iterfind(".//svg/desc/img")
        still = base64.b64decode(image.get("src").removeprefix("data:image/svg+xml;base64,"))
        assert texts(still, f"{SVG}text") == texts(html, "text") != []

    def test_is_saved_as_a_page(self, tmp_path):
        picture = mx.viz.diagram(convnet())
        picture.save(tmp_path / "net.html")
        assert picture.html in (tmp_path / "net.html").read_text(encoding="utf-8")


class TestLayout:
    @pytest.mark.parametrize("seed", range(3))
    def test_500_boxes_stay_narrow_apart_and_joined(self, seed):
        rng = random.Random(seed)
        sources = [
            rng.choices(range(max(n - 12, 0), n), k=rng.randrange(3)) if n else []
            for n in range(500)
        ]
        layout = _layout.lay_out([rng.uniform(40, 200) for _ in sources], sources)
        assert layout.width < 1100
        drawn = set()
        for row in layout.rows:
            for left, right in itertools.pairwise(row):
                assert left.x + left.width / 2 <= right.x - right.width / 2 + 1e-6
            for slot in row:
                assert -1e-6 <= slot.x - slot.width / 2 <= layout.width - slot.width + 1e-6
                for upper in slot.above if slot.box is not None else ():
                    assert upper.row == slot.row - 1
                    while upper.box is None:
                        (upper,) = upper.above
                    drawn.add((upper.box, slot.box))
        assert drawn == {(source, box) for box, each in enumerate(sources) for source in each}

    @pytest.mark.parametrize(("width", "in_a_row"), [(50, 4), (230, 3), (2000, 1)])
    def test_a_row_holds_fewer_boxes_if_they_are_wide(self, width, in_a_row):
        assert {len(row) for row in _layout.lay_out([width] * 12, [[]] * 12).rows} == {in_a_row}

    def test_too_many_wires_are_counted_out(self, monkeypatch):
        monkeypatch.setattr(_layout, "_MOST_WIRES", 1)
        assert _layout.lay_out([10] * 4, [[], [0], [1], [2, 1, 0]]).omitted_edges == 1


class TestExecutor:
    def test_displays_what_was_fused_and_the_memory(self):
        exe = mlp()
        html = exe._repr_html_()
        assert texts(html, "td")[:3] == ["0", "forward", "fc1, act"]
        assert "3 layers in 2 kernels" in html
        assert "512 bytes planned, against 512 bytes unshared" in html

    def test_another_target_displays_its_own_description(self):
        exe = mlp(target="ref")
        assert texts(exe._repr_html_(), "pre") == [exe.program().describe()]
        with pytest.raises(mx.MXNetError, match="ref has no kernels"):
            mx.viz.memory_plan(exe)

    def test_the_graph_after_each_pass(self):
        exe = mlp()
        names = [run.__name__ for run in exe.target.passes]
        cells = texts(mx.viz.passes(exe).html, "td")
        assert cells[3::3] == names
        for name, count in zip([None, *names], cells[1::3], strict=True):
            boxes = texts(mx.viz.primitives(exe, after=name).html, "rect")
            assert len(boxes) == int(count) + len(exe.outputs)
        with pytest.raises(mx.MXNetError, match=r"no pass 'fuse'; choose from .*simplify"):
            mx.viz.primitives(exe, after="fuse")

    def test_a_kernels_source(self):
        source = texts(mx.viz.kernel_source(mlp(), 0).html, "pre")[0]
        assert "tanh(" in source
        compile(source, "kernel", "exec")
        with pytest.raises(mx.MXNetError, match="no kernel 99"):
            mx.viz.kernel_source(mlp(), 99)

    def test_blocks_of_the_memory_plan_never_overlap(self):
        net = mx.sym.var("data")
        for _ in range(4):
            net = mx.sym.tanh(mx.sym.FullyConnected(net, num_hidden=16))
        exe = net.simple_bind(mx.cpu(), target="cpu", data=(8, 16))
        rects = ElementTree.fromstring(mx.viz.memory_plan(exe).html).iter("rect")
        blocks = [[float(r.get(key)) for key in ("x", "y", "width", "height")] for r in rects]
        assert len(blocks) == len(exe.program().plan.placements) > 4
        for (x, y, w, h), (u, v, s, t) in itertools.combinations(blocks, 2):
            assert min(x + w - u, u + s - x, y + h - v, v + t - y) < 0.7

    def test_a_plan_with_no_temporaries(self):
        exe = mx.sym.tanh(mx.sym.var("x")).simple_bind(mx.cpu(), "null", target="cpu", x=(8, 16))
        assert "0 buffers" in mx.viz.memory_plan(exe).text

    def test_a_symbol_is_no_executor(self):
        with pytest.raises(mx.MXNetError, match="Expected an executor"):
            mx.viz.summary(convnet())


class TestTimeline:
    @pytest.fixture(autouse=True)
    def empty_profile(self, tmp_path):
        mx.profiler.set_config(filename=tmp_path / "profile.json")
        mx.profiler.dump()
        yield
        mx.profiler.dump()
        mx.profiler.dumps(reset=True)
        mx.profiler.set_config()

    def test_a_run_is_drawn_by_worker_and_leaves_no_profile(self):
        labels = texts(mx.viz.timeline(mlp().forward).html, "text")
        assert {"fc1, act", "fc2"} <= set(labels)
        assert any(text.startswith("core ") for text in labels)
        assert "No work has been recorded" in mx.viz.timeline().text

    def test_the_legend_accounts_for_work_with_no_colour(self):
        picture = mx.viz.timeline(lambda: [mx.engine.push(list, name=n) for n in "abcdefghij"])
        assert "(3 more)" in texts(picture.html, "text")

    def test_colours_do_not_depend_on_what_took_longest(self, monkeypatch):
        def colours(slow, fast):
            spans = [
                SimpleNamespace(name=name, worker="w", start=0, end=end)
                for name, end in ((slow, 2000), (fast, 1000))
            ]
            monkeypatch.setattr(mx.profiler, "recorded_spans", lambda run: spans)
            bars = ElementTree.fromstring(mx.viz.timeline().html).iter("g")
            return {bar.findtext("title")[0]: bar.find("rect").get("fill") for bar in bars}

        assert colours("a", "b") == colours("b", "a")

    def test_a_run_joins_a_running_profile(self):
        mx.profiler.set_state("run")
        mx.engine.push(lambda: None, name="earlier")
        during = mx.viz.timeline(lambda: mx.engine.push(lambda: None, name="during")).text
        mx.engine.push(lambda: None, name="later")
        assert "during" in during and "earlier" not in during
        assert {"earlier", "during", "later"} <= set(mx.viz.timeline().text.split())


@pytest.mark.parametrize("name", HOSTILE, ids=ascii)
def test_names_stay_text(name):
    exe = mlp((name, "act", "fc2"))
    net = mx.sym.relu(mx.sym.var(name), name=name, attr={"__note__": name})
    pictures = [
        *(mx.viz.diagram(net), mx.viz.summary(exe), mx.viz.primitives(exe)),
        *(mx.viz.kernel_source(exe, 0), mx.viz.memory_plan(exe), mx.viz.timeline(exe.forward)),
    ]
    shown = name.replace("\0\ud800", r"\x00\ud800")
    for picture in pictures:
        page = ElementTree.fromstring(picture.html)
        assert shown in "".join(page.itertext())
        assert not any(each.tag in ("script", "b") or each.get("onload") for each in page.iter())


class TestPlotNetwork:
    def test_has_a_node_for_each_layer_and_shapes_on_edges(self):
        plot = mx.viz.plot_network(convnet(), "net", "svg", SHAPE, node_attrs={"shape": "rect"})
        assert (plot.name, plot.format) == ("net", "svg")
        assert '\tbn -> conv [label="8x7x7"' in plot.source
        assert plot.source.count("shape=rect") == 7
        assert "conv_weight" not in plot.source

    def test_dot_reads_nothing_into_a_name(self):
        source = mx.viz.plot_network(mx.sym.Group([*map(mx.sym.var, HOSTILE[1:5])])).source
        assert r'"layer 0" [label="a\" onload=\"b"' in source
        assert '"layer 1" [label="<b>"' in source
        assert r'"layer 2" [label="a:b\\"' in source
        assert r'"layer 3" [label="&amp;amp; \\N"' in source

    @pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's program is not installed")
    def test_graphviz_draws_names_as_they_are(self):
        names = [*HOSTILE[:5], '\\"', "node", "same", "same"]
        net = mx.sym.Group([mx.sym.var(name) for name in names])
        drawn = mx.viz.plot_network(net).pipe("svg")
        assert texts(drawn, f"{SVG}text") == names

    def test_displays_a_diagram_without_the_program(self, monkeypatch):
        monkeypatch.setenv("PATH", "")
        bundle = mx.viz.plot_network(convnet(), shape=SHAPE)._repr_mimebundle_()
        assert "(1, 8, 7, 7)" in texts(bundle["text/html"], "text")

    def test_names_the_extra_without_the_package(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "graphviz", None)
        with pytest.raises(mx.MXNetError, match="viz"):
            mx.viz.plot_network(convnet())


def test_print_summary_is_laid_out_as_in_mxnet(capsys):
    mx.viz.print_summary(convnet(), SHAPE, line_length=90)
    lines = capsys.readouterr().out.splitlines()
    assert {len(line) for line in lines if not line.startswith("Total")} == {90}
    assert [line.rstrip() for line in lines if line[0] not in "_="] == [
        "Layer (type)                           Output Shape      Param #  Previous Layer",
        "data(null)                             3x16x16           0",
        "conv(Convolution)                      8x7x7             224      data",
        "bn(BatchNorm)                          8x7x7             16       conv",
        "act(Activation)                        8x7x7             0        bn",
        "tanh(tanh)                             8x7x7             0        act",
        "add(elemwise_add)                      8x7x7             0        act",
        "                                                                  tanh",
        "fc(FullyConnected)                     10                3930     add",
        "softmax(SoftmaxOutput)                 10                0        fc",
        "Total params: 4170",
    ]
