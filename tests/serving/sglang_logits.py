"""A program that runs SGLang on the CPU, as the job in a JSON file says, and adds its results."""

import json
import sys
from pathlib import Path

SMALL = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "host": "127.0.0.1",
    "dtype": "bfloat16",
    "skip_tokenizer_init": True,
    "disable_radix_cache": True,
    "context_length": 32,
    "max_total_tokens": 256,
    "max_running_requests": 2,
    "log_level": "info",
}


def main(file):
    from sglang.srt.entrypoints.engine import Engine

    job = json.loads(file.read_text())
    engine = Engine(quantization="tilewright", **SMALL | job["options"])
    try:
        if job["then"]:
            succeeded, message, *_ = engine.update_weights_from_disk(job["then"])
            assert succeeded, message
        results = engine.generate(
            input_ids=job["ids"],
            sampling_params={"max_new_tokens": 1, "temperature": 0},
            return_logprob=True,
            logprob_start_len=0,
            token_ids_logprob=list(range(job["vocabulary"])),
        )
    finally:
        engine.shutdown()
    steps = (result["meta_info"]["input_token_ids_logprobs"][1:] for result in results)
    file.write_text(json.dumps([[[p[0] for p in step] for step in own] for own in steps]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
