"""Opset 8's Scan, whose inputs have a batch axis, as one later Scan inside another."""

from onnx import NodeProto, helper

from symbind.formats.onnx.protos import Unsupported

FIRST_UNBATCHED_OPSET = 9


def unbatched(node: NodeProto) -> NodeProto:
    """A node without the first input, `sequence_lens`."""
    lengths, *inputs = node.input
    if lengths:
        raise Unsupported("Scan (with sequence_lens, before opset 9)")
    own = [f"{node.output[0]}/input{at}" for at in range(len(inputs))]
    results = [f"{node.output[0]}/output{at}" for at in range(len(node.output))]
    inner = helper.make_node("Scan", own, results)
    inner.attribute.extend(node.attribute)
    for attribute in inner.attribute:
        if attribute.name == "directions":
            attribute.name = "scan_input_directions"
    declared = (list(map(helper.make_empty_tensor_value_info, names)) for names in (own, results))
    body = helper.make_graph([inner], "sample", next(declared), next(declared))
    return helper.make_node("Scan", inputs, node.output, body=body, num_scan_inputs=len(inputs))
