"""Tells the user which samples needed a feature of Linux that their sandbox lacks."""

import sys

_MAX_NAMED = 20


def describe_gap(gap: dict[str, str]) -> str:
    if "backend" not in gap:
        return gap["feature"]
    return f"{gap['feature']} (available on the {gap['backend']} backend)"


class GapSummary:
    """The samples of an evaluation that met each missing feature."""

    def __init__(self) -> None:
        self._samples: dict[str, set[str]] = {}

    def add(self, gap: dict[str, str], labels: dict[str, str]) -> None:
        sample = "/".join(labels[name] for name in ("task", "sample") if name in labels)
        self._samples.setdefault(describe_gap(gap), set()).add(sample)

    def report(self) -> None:
        """Print the summary, if there is anything in it, and empty it."""
        met = self._samples
        self._samples = {}
        if not met:
            return
        lines = [
            "",
            "Paddock: these samples needed features that their sandbox lacks, so they may score too low:",
        ]
        for feature, samples in sorted(met.items()):
            more = f" and {len(samples) - _MAX_NAMED} more" if len(samples) > _MAX_NAMED else ""
            lines.append(f"  {feature}: {', '.join(sorted(samples)[:_MAX_NAMED])}{more}")
        lines.append(
            'Choose a backend with PADDOCK_BACKEND. Each sample lists its own in store["paddock"]["gaps"].'
        )
        print("\n".join(lines), file=sys.stderr)
