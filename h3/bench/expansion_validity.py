"""Twenty requests through a real chat model, in this process and behind `transformers serve` on loopback.

The model is tiny, so this measures the safety net (checks, repairs, the template) and not the prose. It needs no GPU.
"""

import logging
import re
import time
from collections import Counter
from typing import Any

from h3.bench.expansion_requests import ExpansionCase, cases
from h3.bench.expansion_server import serving
from h3.config.expansion_settings import ExpansionSettings
from h3.core.geometry import Geometry
from h3.events import Monitor
from h3.expansion import Expander
from h3.expansion.brief import prompt_context
from h3.inputs import prepare_inputs
from h3.prompt import check

logger = logging.getLogger(__name__)

SETTINGS = ExpansionSettings(model="HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=280, temperature=0.6)


def run() -> dict[str, Any]:
    with serving(SETTINGS.model or "") as url:
        served = tally(SETTINGS.replace(url=url), cases())
    return {
        "settings": SETTINGS.model_dump(exclude_defaults=True),
        "no_model": tally(ExpansionSettings(), cases()),
        "server": served,
        "in_process": tally(SETTINGS, cases()),
    }


def tally(settings: ExpansionSettings, chosen: list[ExpansionCase]) -> dict[str, Any]:
    expander, rows, start = Expander(settings), [], time.perf_counter()
    for seed, case in enumerate(chosen):
        inputs = prepare_inputs(case.request, Geometry())
        expansion = expander.expand(case.request.prompt, inputs, seed=seed, monitor=Monitor())
        findings = check(expansion.prompt, prompt_context(inputs))
        # The case's own words are the reference here, not what the expander found in the request.
        said = re.findall(r"<d>\[\w+\] (.*?)</d>", expansion.prompt)
        intact = set(case.said) <= set(said) and all(f'"{words}"' in expansion.prompt for words in case.shown)
        valid = not any(finding.severity == "error" for finding in findings)
        logger.info("%s: %s", case.request.prompt, expansion.source)
        rows.append({"request": case.request.prompt, **vars(expansion), "valid": valid, "intact": intact})
    expander.release()
    sources = Counter(row["source"] for row in rows)
    return {
        "requests": len(rows),
        "valid": sum(row["valid"] for row in rows),
        "words_intact": sum(row["intact"] for row in rows),
        **{source: sources[source] for source in ("model", "repaired", "template")},
        "seconds": round(time.perf_counter() - start, 1),
        "prompts": rows,
    }
