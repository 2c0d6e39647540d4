import contextlib
import io
import json
import random

import numpy as np
import pytest

import symbind as mx
from symbind import sym


def variable(name, **fields):
    return {"op": "null", "name": name, "inputs": [], **fields}


def node(op, name, *inputs, **fields):
    return {"op": op, "name": name, "inputs": [[index, 0] for index in inputs], **fields}


def text_of(*nodes, **fields):
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]], **fields})


def last_attrs(symbol):
    return json.loads(symbol.tojson())["nodes"][-1]["attrs"]


def run(symbol, values):
    return symbol.bind(mx.cpu(), [mx.nd.array(values)], target="ref").forward()[0].asnumpy()


def network():
    net = sym.Convolution(sym.var("données", shape=(2, 1, 6, 6)), kernel=(3, 3), num_filter=2)
    net = sym.Pooling(sym.BatchNorm(net), kernel=(2, 2), stride=(2, 2))
    left, right = sym.split(net, 2)
    net = sym.reshape(sym.concat(left * 2, right.relu()), (0, -1))
    return sym.SoftmaxOutput(sym.FullyConnected(net, num_hidden=3))


def test_what_is_written_is_read_back():
    text = network().tojson()
    assert sym.load_json(text).tojson() == text
    graph = json.loads(text)
    assert graph["arg_nodes"] == [i for i, n in enumerate(graph["nodes"]) if n["op"] == "null"]
    assert graph["node_row_ptr"][-1] == len(graph["nodes"]) + 1
    assert graph["attrs"] == {"mxnet_version": ["int", 10901]}


def test_only_what_mxnet_can_parse_is_written():
    x = sym.var("é")
    dense = sym.FullyConnected(x, num_hidden=4 / 2, no_bias="None", attr={"mood": "calm"})
    assert last_attrs(dense) == {"num_hidden": "2", "__mood__": "calm"}
    assert sym.load_json(dense.tojson()).attr("mood") == "calm"
    assert last_attrs(sym.reshape(x, (2.0, -1))) == {"shape": "(2, -1)"}
    assert last_attrs(x * True) == {"scalar": "1.0"}
    assert '"é"' in x.tojson()


def test_mixed_precision_casts_are_left_out_by_default():
    net = sym.relu(sym.amp_cast(sym.amp_cast(sym.var("x"), "float16"), "float32"), name="r")
    assert sym.load_json(net.tojson()).get_internals().list_outputs() == ["x", "r_output"]
    assert len(sym.load_json(net.tojson(remove_amp_cast=False)).get_internals()) == 4


def test_paths_streams_and_bytes(tmp_path):
    net, path = network(), tmp_path / "net-symbol.json"
    net.save(path)
    content = path.read_bytes()
    for source in (path, str(path), content, io.BytesIO(content), io.StringIO(net.tojson())):
        assert sym.load(source).tojson() == net.tojson()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode() + b"\0",
        lambda text: json.dumps(json.loads(text), ensure_ascii=True, sort_keys=True),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(resave):
    text = network().tojson()
    assert sym.load_json(resave(text)).tojson() == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "latin-1"])
def test_a_file_that_is_not_utf_8_is_told_so(encoding):
    with pytest.raises(mx.MXNetError, match="not UTF-8"):
        sym.load(network().tojson().encode(encoding))


@pytest.mark.parametrize("field", ["param", "attr", "attrs"])
@pytest.mark.parametrize(
    ("kernel", "no_bias"),
    [("(3,3)", "True"), ("(3L, 3L)", "true"), ("[3, 3]", "1"), ([3, 3], True)],
)
def test_dialects_of_attributes(field, kernel, no_bias):
    attrs = {"kernel": kernel, "no_bias": no_bias, "num_filter": "2", "layout": "None"}
    hints = {"cudnn_tune": "off", "cudnn_off": "False", "workspace": "512"}
    weight = variable("w", **{field: attrs})
    text = text_of(variable("x"), weight, node("Convolution", "c", 0, 1, **{field: attrs | hints}))
    assert sym.load_json(text).infer_shape(x=(1, 1, 5, 5))[1] == [(1, 2, 3, 3)]


def test_old_operator_names_and_repeated_layer_names():
    text = text_of(variable("x"), node("_Plus", "n", 0, 0), node("_Mul", "n", 1, 1))
    assert run(sym.load_json(text), [3]) == [36]
    text = text_of(variable("x"), variable("label"), node("Softmax", "s", 0, 1))
    assert sym.load_json(text).attr("op_name") == "SoftmaxOutput"


@pytest.mark.parametrize(("on_left", "expected"), [("True", 7), ("False", -7)])
def test_the_old_way_to_put_a_scalar_first(on_left, expected):
    minus = node("_MinusScalar", "m", 0, param={"scalar": "10", "scalar_on_left": on_left})
    assert run(sym.load_json(text_of(variable("x"), minus)), [3]) == [expected]


@pytest.mark.parametrize(("version", "expected"), [(904, [2]), (905, [1, 0])])
def test_axis_minus_one_once_meant_all_axes(version, expected):
    argmax = node("argmax", "a", 0, attr={"axis": "-1"})
    text = text_of(variable("x"), argmax, attrs={"mxnet_version": ["int", version]})
    assert run(sym.load_json(text), [[1, 2], [4, 3]]).tolist() == expected


def test_batch_norm_gets_the_states_that_old_files_leave_out():
    text = text_of(*map(variable, "xgb"), node("BatchNorm", "bn", 0, 1, 2, param={}))
    net = sym.load_json(text)
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.attr_dict()["bn_moving_var"] == {"__init__": '["one", {}]'}


def test_old_annotations_reach_their_variables():
    notes = {"ctx_group": "a", "weight_lr_mult": "0.5"}
    dense = node("FullyConnected", "fc", 0, 1, 2, param={"num_hidden": "1"}, attr=notes)
    attrs = sym.load_json(text_of(*map(variable, "xwb"), dense)).attr_dict()
    assert (attrs["w"]["__lr_mult__"], attrs["fc"]["__ctx_group__"]) == ("0.5", "a")


def test_an_unknown_attribute_is_not_passed_over_in_silence():
    with pytest.warns(UserWarning, match="'leak' of relu"):
        sym.load_json(text_of(variable("x"), node("relu", "r", 0, attrs={"leak": "0.1"})))


def test_nodes_may_come_in_any_order():
    text = text_of(node("relu", "r", 1), variable("x"), heads=[[0, 0]])
    assert run(sym.load_json(text), [-1, 2]).tolist() == [0, 2]


class TestPoolingOfMXNet07:
    window = {"kernel": "(2,2)", "stride": "(2,2)", "pool_type": "max"}  # noqa: RUF012
    text = text_of(
        *map(variable, "xw"),
        node("Pooling", "pool", 0, param=window),
        node("FullyConnected", "fc", 2, 1, param={"num_hidden": "1", "no_bias": "True"}),
    )

    def test_is_named_when_it_is_why_shapes_disagree(self):
        with pytest.raises(mx.MXNetError, match="legacy_pooling=True"):
            sym.load_json(self.text).infer_shape(x=(1, 1, 5, 5), w=(1, 9))

    def test_is_named_when_weights_are_copied_in(self):
        exe = sym.load_json(self.text).simple_bind(mx.cpu(), x=(1, 1, 5, 5))
        with pytest.raises(mx.MXNetError, match="legacy_pooling=True"):
            exe.copy_params_from({"w": mx.nd.ones((1, 9))})

    def test_is_named_by_a_module(self):
        module = mx.mod.Module(sym.load_json(self.text), ["x"], None)
        module.bind([("x", (1, 1, 5, 5))], for_training=False)
        with pytest.raises(mx.MXNetError, match="legacy_pooling=True"):
            module.set_params({"w": mx.nd.ones((1, 9))}, {})

    def test_is_not_blamed_for_other_mistakes(self):
        with pytest.raises(mx.MXNetError) as caught:
            sym.load_json(self.text).infer_shape(x=(1, 1, 5, 5), w=(1, 7))
        assert "legacy_pooling" not in str(caught.value)

    def test_is_an_option_that_lasts_through_saving(self):
        net = sym.load_json(sym.load_json(self.text, legacy_pooling=True).tojson())
        assert net.infer_shape(x=(1, 1, 5, 5))[0][1] == (1, 9)
        assert sym.load_json(self.text).infer_shape(x=(1, 1, 5, 5))[0][1] == (1, 4)


def test_unknown_operators_can_be_saved_and_cut_off_and_are_named_together():
    odd = [node("Foo", "foo", 1, attrs={"k": "v"}), node("Bar", "bar", 2)]
    net = sym.load_json(text_of(variable("x"), node("relu", "r", 0), *odd, heads=[[3, 1]]))
    assert sym.load_json(net.tojson()).attr_dict() == {"foo": {"k": "v"}}
    assert run(net.get_internals()["r_output"], [-1]) == [0]
    with pytest.raises(mx.MXNetError, match="not supported: Bar, Foo"):
        net.simple_bind(mx.cpu(), x=(1,))


def test_a_layer_with_an_unsupported_attribute_can_be_cut_off():
    head = node("Activation", "a", 1, attrs={"act_type": "unheard_of"})
    net = sym.load_json(text_of(variable("x"), node("relu", "r", 0), head))
    assert run(net.get_internals()["r_output"], [-1]) == [0]


def test_subgraphs_are_read_and_written():
    body = json.loads(text_of(variable("item"), node("relu", "inner", 0)))
    net = sym.load_json(text_of(variable("x"), node("Loop", "loop", 0, subgraphs=[body])))
    ((output,),) = sym.load_json(net.tojson()).ports[0].layer.subgraphs
    assert sym.Symbol([output]).get_internals().list_outputs() == ["item", "inner_output"]


def test_attribute_text_is_never_evaluated(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for nodes in (
        [variable("x", attrs={"__shape__": code})],
        [variable("x", attrs={"__shape__": "(1,)"}), node("tile", "t", 0, attrs={"reps": code})],
    ):
        with pytest.raises(mx.MXNetError):
            sym.load_json(text_of(*nodes)).infer_shape()
    assert not list(tmp_path.iterdir())


def nested(depth):
    graph = json.loads(text_of(variable("x")))
    for _ in range(depth):
        graph = {"nodes": [node("Loop", "loop", subgraphs=[graph])], "heads": [[0, 0]]}
    return json.dumps(graph)


CORRUPT = {
    "cycle: 'b' -> 'a' -> 'b'": text_of(node("relu", "a", 1), node("relu", "b", 0)),
    "cycle: 'a' -> 'a'": text_of(node("relu", "a", 0)),
    "node 5, but there are 2": text_of(variable("x"), node("relu", "r", 5)),
    "node -1, but there are 2": text_of(variable("x"), node("relu", "r", -1)),
    "output 1 of 'r' is used": text_of(variable("x"), node("relu", "r", 0), heads=[[1, 1]]),
    "output 1 of 'x' is used": text_of(variable("x"), heads=[[0, 1]]),
    r"expected \[node, output\]": text_of(node("Foo", "f"), heads=[[0, 2**40]]),
    "is a variable, but has inputs": text_of(variable("x"), node("null", "y", 0)),
    "no outputs": text_of(variable("x"), heads=[]),
    "a string for the name of node 0": text_of(variable(3)),
    'a list for "nodes"': "{}",
    "not valid JSON: .* line 1": text_of(variable("x"))[:-5],
    "it is empty": "",
    "looks like a .params file": b"\x12\x01" + bytes(30),
    "nested too deeply": "[" * 1_000_000,
    "nested more than 32 deep": nested(40),
}


@pytest.mark.parametrize("message", CORRUPT)
def test_corruption_is_named(message):
    with pytest.raises(mx.MXNetError, match=message):
        sym.load_json(CORRUPT[message])


ODD_VALUES = [
    *(None, True, -1, 0, 1, 3, 2**70, 1.5, [], {}, [[]], [[0, 0]], {"a": {}}),
    *("", "null", "None", "0", "-1", "1", "7", "nan", "1e99", str(2**62), "\ud800", "x"),
    *("()", "(0, 0)", "(-1, -1)", "(99, 99)", "(1,)", "(1, 1, 1)", "(-4, -4)", "((1,),)"),
    *("relu", "Concat", "BatchNorm", "SliceChannel", "Pooling", "dot", "Flatten", "_zeros"),
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


def with_mutated_value(text, rng):
    graph = json.loads(text)
    container, key = rng.choice([*places(graph["nodes"]), *places(graph["heads"])])
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(ODD_VALUES)
    return json.dumps(graph)


def with_mutated_byte(text, rng):
    mutated = bytearray(text.encode())
    mutated[rng.randrange(len(mutated))] = rng.choice([*b'0123456789-,"(', rng.randrange(256)])
    return mutated


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mutate", [with_mutated_value, with_mutated_byte])
def test_a_mutated_file_gives_a_result_or_an_mxnet_error(mutate):
    with mx.name.NameManager():
        text = network().tojson()
    rng, results = random.Random(0), 0
    for _ in range(600):
        with contextlib.suppress(mx.MXNetError):
            net = sym.load_json(mutate(text, rng))
            net.get_internals().list_outputs()
            net.save(io.BytesIO())
            exe = net.simple_bind(mx.cpu(), target="ref")
            results += isinstance(exe.forward()[0].asnumpy(), np.ndarray)
    assert 20 < results < 580
