"""Times inference of ONNX models in float32, on all cores, beside ONNX Runtime and OpenVINO.

A step goes from NumPy arrays to a NumPy array. The first run builds or downloads the models. The
exit status is 1 if a contender fails, or if symbind's outputs differ or it misses its target.
"""

import sys

from benchmarks import contenders
from benchmarks.heat import Standard
from benchmarks.inference_problems import ROWS, path_of, problem, title
from benchmarks.onnx_models import TOLERANCE
from benchmarks.race import Race

FACTORIES = {
    contenders.OURS: "symbolic.infer_symbind",
    "onnxruntime": "inference_peers.infer_onnxruntime",
    "openvino": "inference_peers.infer_openvino",
}


def main() -> int:
    options = contenders.parser_for(__doc__, ROWS, ["onnxruntime", "openvino"], 5).parse_args()
    for row in options.only:
        path_of(row, options.odd)  # What exporters print would break up the table.
    race = Race(
        titles={row: title(row, options.odd) for row in options.only},
        factories=FACTORIES,
        problem=lambda row: problem(row, options.odd),
        standard=lambda model: Standard(lambda name: TOLERANCE),
        least_mean=1.25,
        least_row=1.0,
    )
    return 0 if race.run(contenders.installed(options), options.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
