"""llama.cpp as a peer. Its own program, llama-bench, times it, and so its answers go unchecked.

Build it for the processor. conda-forge's build uses no AVX, so its figure means little.
"""

import json
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from symbind.base.settings import cache_folder


def is_installed() -> bool:
    return bool(shutil.which("llama-bench") and find_spec("gguf"))


def token_rate(model: Path, context: int, tokens: int, threads: int) -> float:
    options = {"-m": model, "-d": context, "-p": 0, "-n": tokens, "-t": threads, "-r": 1}
    words = (str(word) for option in options.items() for word in option)
    done = subprocess.run(["llama-bench", *words, "-o", "json"], capture_output=True, check=True)
    return json.loads(done.stdout)[0]["avg_ts"]


def in_four_bits(repository: str) -> Path:
    """A Llama model as Q4_0, which has MatMulNBits's symmetric blocks of 32."""
    path = cache_folder() / "onnx-models" / f"{repository.partition('/')[2]}-q4.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            _write(repository, unfinished := Path(folder, path.name))
            unfinished.rename(path)
    return path


def _write(repository: str, path: Path) -> None:
    import gguf
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        values = tensor.numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbours, not halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        form = gguf.GGMLQuantizationType["Q4_0" if values.ndim == 2 else "F32"]
        known_as = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(known_as, gguf.quantize(values, form), raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
