"""A stateful model of a whole engine. A scenario is a list of actions, so a failing one can be printed and replayed."""

from collections.abc import Sequence

from hypothesis import strategies as st

from torch_specops.ops._processors import MIN_TOKENS, PROCESSORS
from torch_specops.testing.calls import Args, parameters_of
from torch_specops.testing.engine.scheduler import Engine
from torch_specops.testing.engine.step import KEYWORDS, Mode
from torch_specops.testing.engine.world import MAX_OUTPUT, MAX_PROMPT, Model
from torch_specops.testing.rounding import require_right
from torch_specops.testing.search import Failure, Profile, rounds, search
from torch_specops.testing.strategies.choices import Choices, Scale
from torch_specops.testing.subject import Results, Subject, expected_of, require

# The ops of the parts that work only when one of them is under test. Else drafts are n-grams and the engine's guesses.
_PARTS = {
    **dict.fromkeys(("prepare_inputs", "commit_inputs_", "commit_states_"), "cache"),
    **dict.fromkeys(("sample_drafts", "select_drafts"), "head"),
    **dict.fromkeys(("tree_propose", "update_draft_table_"), "table"),
    "grammar_prune_drafts": "grammar",
}
ENGINE_OPS = (
    *_PARTS,
    *(each.op for each in PROCESSORS if each is MIN_TOKENS or set(KEYWORDS).intersection(each.arguments())),
    *("append_tokens_", "check_stop", "decode_step_", "grammar_invalid_drafts", "grammar_reject_drafts"),
    *("ngram_propose", "spec_info_filter", "token_logprobs", "tree_layout", "verify_drafts", "verify_tree"),
)
_FEATURES = (
    *("int32", "int64", "empty", "prefill", "padding_rows", "garbage", "out_of_vocabulary", "non_finite"),
    *("greedy", "sampling", "noise"),
)
_TREE_KEYWORDS = {"parents", "path"}
_TREE_OPS = ("tree_layout", "verify_tree")
# A scenario makes about a hundred calls.
_EXAMPLES_PER_SCENARIO = 4


def can_use(subject: Subject) -> bool:
    keywords = set(KEYWORDS).intersection(parameters_of(subject.op, keywords=True))
    strings = ["stop_strings"] * ("stop_bytes" in keywords)
    return subject.op in ENGINE_OPS and subject.lacks.isdisjoint([*keywords, *strings, *_FEATURES])


def find_failure(subjects: Sequence[Subject], profile: Profile) -> Failure | None:
    for index, (_, count) in enumerate(rounds(max(profile.examples // _EXAMPLES_PER_SCENARIO, 1), [Scale.TINY])):
        seed = f"{[subject.op for subject in subjects]} {profile.seed} {index}"
        if failure := search(
            _scenarios(), lambda scenario: run(subjects, scenario), count, seed, profile.shrink_steps // 5
        ):
            return failure
    return None


def run(subjects: Sequence[Subject], scenario: Args) -> None:
    """Play the actions, then step until every request has ended. An op with no subject runs its reference."""
    by_op = {subject.op: subject for subject in subjects}

    def ops(op: str, args: Args) -> Results:
        # A function that knows only chains leaves the trees to the reference.
        takes = op in by_op and by_op[op].lacks.isdisjoint(args.keys() & parameters_of(op, keywords=True))
        return by_op[op](args) if takes else expected_of(op, args)

    def checked_ops(op: str, args: Args) -> Results:
        results = ops(op, args)
        require_right(op, args, results)
        return results

    engine = Engine(
        ops, checked_ops, Model(scenario["vocab"], scenario["seed"]), scenario["num_drafts"], _modes(subjects)
    )
    for action, seed in scenario["actions"]:
        getattr(engine, action)(seed)
    for seed in range(MAX_PROMPT + MAX_OUTPUT):
        engine.step(seed)
    require(not engine.running, f"requests {[each.request_id for each in engine.running]} never end")


def _modes(subjects: Sequence[Subject]) -> list[Mode]:
    """The kinds of step that give these functions work."""
    modes: set[Mode] = set()
    for subject in subjects:
        if part := _PARTS.get(subject.op):
            # Half of these steps are one op, if that is under test too.
            fused = part != "table" and any(each.op == "decode_step_" for each in subjects)
            modes |= {Mode(True, fused, part), *[Mode(part=part)] * (part == "cache")}
            continue
        fused, only_trees = subject.op == "decode_step_", subject.op in _TREE_OPS
        if not only_trees:
            modes.add(Mode(tree=False, fused=fused))
        if only_trees or _TREE_KEYWORDS.intersection(parameters_of(subject.op, keywords=True)) - subject.lacks:
            modes.add(Mode(tree=True, fused=fused))
    return sorted(modes) or [Mode()]


@st.composite
def _scenarios(draw: st.DrawFn) -> Args:
    choices = Choices(draw, "", frozenset(), Scale.TINY)
    scenario: Args = {
        "vocab": choices.pick((7, 7, 12, 35)),
        "seed": choices.below(256),
        "num_drafts": choices.pick((1, 2, 3, 3, 5)),
        "actions": [],
    }
    # Two requests at the start give even a short scenario a batch.
    while len(scenario["actions"]) < 14 and choices.chance(0.9 if len(scenario["actions"]) > 1 else 0.97):
        action = choices.pick(("admit", "step", "admit", "step", "step", "admit", "step", "filter", "abort"))
        scenario["actions"].append((action if len(scenario["actions"]) > 1 else "admit", choices.below(1024)))
    return scenario
