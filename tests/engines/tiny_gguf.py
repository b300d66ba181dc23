"""A Llama of random weights, just large enough for llama-server to run."""

import gguf
import numpy as np

WIDTH, HEADS, HIDDEN, LAYERS = 64, 2, 128, 2


def write(path):
    special = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    vocabulary = special | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}

    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(8192)
    model.add_embedding_length(WIDTH)
    model.add_block_count(LAYERS)
    model.add_feed_forward_length(HIDDEN)
    model.add_head_count(HEADS)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(list(vocabulary))
    model.add_token_types(list(vocabulary.values()))
    model.add_token_scores([0.0] * len(vocabulary))

    layer = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    shapes = {"token_embd": (len(vocabulary), WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(np.float32))

    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
