"""The training engine, in the place of FSDP or Megatron: one process, and one pass for each of verl's mini-batches."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from policy import load_policy, load_weights, next_token_log_probs, trained_weights
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from verl.utils import tensordict_utils
from verl.workers.config import HFModelConfig, OptimizerConfig
from verl.workers.engine import BaseEngine, EngineRegistry

Loss = Callable[..., tuple[torch.Tensor, dict[str, Any]]]


def nest(rows: list[torch.Tensor]) -> torch.Tensor:
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)


def order_by_tokens(data: TensorDict) -> list[int]:
    """Rows come in the order in which they were finished, and that must not show in the rounding of sums."""
    rows = [ids.tolist() for ids in data["input_ids"].unbind()]
    return sorted(range(len(rows)), key=rows.__getitem__)


def describe(data: TensorDict) -> dict[str, Any]:
    """What tells one batch from another."""
    digest = hashlib.sha256()
    for name, column in sorted(data.items()):
        if isinstance(column, torch.Tensor):
            digest.update(repr((name, column.dtype, [row.tolist() for row in column.unbind()])).encode())
    log_probs = zip(data["rollout_log_probs"].unbind(), data["old_log_probs"].unbind(), strict=True)
    return {
        "prompts": sorted(map(int, tensordict_utils.get(data, "index"))),
        "tensors": digest.hexdigest(),
        "on_policy_rows": sum(torch.allclose(sampled, scored, rtol=0, atol=1e-3) for sampled, scored in log_probs),
    }


# verl's worker has code for each strategy that it knows, and that for "fsdp" suits a plain module too.
@EngineRegistry.register(model_type="language_model", backend="fsdp", device="cpu")
class Engine(BaseEngine):
    is_param_offload_enabled = is_optimizer_offload_enabled = False

    def __init__(self, model_config: HFModelConfig, optimizer_config: OptimizerConfig, **_: object) -> None:
        self.path, self.settings = model_config.local_path, optimizer_config
        # An entry for each update that has shaped these weights. It is saved with them, as `history.json`.
        self.history: list[dict[str, Any]] = []

    def initialize(self) -> None:
        self.module = load_policy(self.path)
        self.weights = trained_weights(self.module)
        self.optimizer = torch.optim.Adam(self.weights.values(), lr=self.settings.lr, fused=True)

    def score(self, data: TensorDict, with_entropy: bool) -> dict[str, list[torch.Tensor]]:
        """For each position of each row, the log-prob of the next token. Only those of responses are worked out."""
        rows, responses = data["input_ids"].unbind(), data["responses"].unbind()
        hidden = self.module.base_model(pad_sequence(list(rows), batch_first=True)).last_hidden_state
        lengths = [len(response) for response in responses]
        starts = [len(row) - length - 1 for row, length in zip(rows, lengths, strict=True)]
        needed = torch.cat([hidden[row, start : start + lengths[row]] for row, start in enumerate(starts)])
        log_probs = next_token_log_probs(self.module, needed, tensordict_utils.get(data, "temperature"))
        flat = {"log_probs": log_probs.gather(-1, torch.cat(responses)[:, None])[:, 0]}
        if with_entropy:
            flat["entropy"] = -(log_probs.exp() * log_probs).sum(dim=-1)
        return {
            name: [
                torch.nn.functional.pad(part, (start, 1))
                for part, start in zip(values.split(lengths), starts, strict=True)
            ]
            for name, values in flat.items()
        }

    @torch.no_grad()
    def infer_batch(self, data: TensorDict, loss_function: Loss | None = None) -> dict[str, Any]:
        order = torch.tensor(order_by_tokens(data))
        scores = self.score(tensordict_utils.index_select_tensor_dict(data, order), with_entropy=True)
        output = {name: nest([rows[place] for place in order.argsort()]) for name, rows in scores.items()}
        return {"model_output": output, "loss": [], "metrics": {}}

    def train_batch(self, data: TensorDict, loss_function: Loss) -> dict[str, Any]:
        data = tensordict_utils.index_select_tensor_dict(data, torch.tensor(order_by_tokens(data)))
        tensordict_utils.assign_non_tensor(data, dp_size=1, batch_num_tokens=int(data["loss_mask"].values().sum()))
        scores = self.score(data, tensordict_utils.get(data, "calculate_entropy"))
        loss, metrics = loss_function(model_output={name: nest(rows) for name, rows in scores.items()}, data=data)
        self.optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip_grad).item()
        self.optimizer.step()
        self.history.append({**describe(data), "loss": loss.item(), "grad_norm": norm})
        return {"model_output": {}, "loss": [loss.item()], "metrics": {**metrics, "grad_norm": norm}}

    def get_per_tensor_param(self, **_: object) -> tuple[Iterator[tuple[str, torch.Tensor]], None]:
        return ((name, weight.detach()) for name, weight in self.weights.items()), None

    def save_checkpoint(self, local_path: str, _: str | None, global_step: int, max_ckpt_to_keep: int | None) -> None:
        folder = Path(local_path)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save({"weights": self.weights, "optimizer": self.optimizer.state_dict()}, folder / "state.pt")
        (folder / "history.json").write_text(json.dumps(self.history))
        if max_ckpt_to_keep:
            saved = {int(path.name.rpartition("_")[2]): path for path in folder.parents[1].glob("global_step_*")}
            for step in sorted(step for step in saved if step <= global_step)[:-max_ckpt_to_keep]:
                shutil.rmtree(saved[step])

    def load_checkpoint(self, local_path: str, *_: object) -> None:
        state = torch.load(Path(local_path, "state.pt"))
        load_weights(self.module, state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.history = json.loads(Path(local_path, "history.json").read_text())

    def lr_scheduler_step(self) -> float:
        return self.settings.lr

    def train_mode(self, **_: object) -> AbstractContextManager[None]:
        return nullcontext()

    eval_mode = train_mode

    def get_data_parallel_size(self) -> int:
        return 1

    def get_data_parallel_rank(self) -> int:
        return 0

    def get_data_parallel_group(self) -> None:
        return None

    def is_mp_src_rank_with_outputs(self) -> bool:
        return True
