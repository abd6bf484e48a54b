"""Choose between float16 and bfloat16, the two types that often both give plausible weights.

The types share their size and their sign bit, so values of either type look like values of the
other, on another scale. A modest lead in the score then shows only which distribution happens to
fit. The mantissas are better evidence, and this module lets them decide.
"""

import math
from collections.abc import Callable

import numpy as np

from tensorpack._analysis.doctor.report import Candidate
from tensorpack._analysis.doctor.scored import Scored, best_first, rescored
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import Array

# The mantissas say nothing if the values are few, or if their middle half spans less than this
# many octaves.
_FEWEST_DISTINCT_VALUES = 32
_LEAST_SPREAD_IN_OCTAVES = 0.6
_BFLOAT16_MANTISSAS = 2**7

# The constants below are empirical. `python -m benchmarks.doctor_accuracy --tuning` tests a change.

# How much of a lead in the score is believed.
_TRUSTED_SHARE_OF_LEAD = 1 / 4
# Values that lie close together as bfloat16 lie closer still as float16, which real weights seldom
# do. So where the mantissas say nothing, bfloat16 starts this many bits ahead.
_NARROW_BFLOAT16_EVIDENCE = 3
# The largest lead, in bits for each value, that a type can get merely from fitting better.
_CHANCE_LEAD_OF_BFLOAT16 = 2
_CHANCE_LEAD_OF_FLOAT16 = 1


def settle_half_precision(
    readings: list[Scored], sampled_values: Callable[[Candidate], Array]
) -> list[Scored]:
    """The readings, best first, with new scores if one of the two types leads and the other is in.

    The likelier type keeps the top score, and the other trails it by the evidence between them.
    `sampled_values` gives the values that a reading finds in the file's sample.
    """
    best_of_type: dict[str, Scored] = {}
    for reading in readings:
        best_of_type.setdefault(reading.candidate.dtype, reading)
    if readings[0].candidate.dtype not in ("float16", "bfloat16"):
        return readings
    if "float16" not in best_of_type or "bfloat16" not in best_of_type:
        return readings

    bfloat16 = best_of_type["bfloat16"]
    lead = bfloat16.score - best_of_type["float16"].score
    evidence = _evidence_for_bfloat16(sampled_values(bfloat16.candidate), lead)
    top_score = readings[0].score
    new_best_scores = {
        "bfloat16": top_score + min(evidence, 0),
        "float16": top_score - max(evidence, 0),
    }

    def moved_with_its_type(reading: Scored) -> Scored:
        dtype = reading.candidate.dtype
        if dtype not in new_best_scores:
            return reading
        return rescored(reading, reading.score + new_best_scores[dtype] - best_of_type[dtype].score)

    return best_first(map(moved_with_its_type, readings))


def _evidence_for_bfloat16(values: Array, lead: float) -> float:
    """Bits for bfloat16 over float16, from the values as bfloat16 and that type's lead."""
    mantissa_evidence = _mantissa_evidence(values)
    if mantissa_evidence is None:
        return lead * _TRUSTED_SHARE_OF_LEAD + _NARROW_BFLOAT16_EVIDENCE
    # A modest lead counts only by its logarithm. The excess over a chance lead counts linearly.
    chance_lead = _CHANCE_LEAD_OF_BFLOAT16 if lead > 0 else _CHANCE_LEAD_OF_FLOAT16
    excess = max(abs(lead) - len(values) * chance_lead, 0)
    trusted_lead = math.log2(1 + abs(lead)) / 2 + excess * _TRUSTED_SHARE_OF_LEAD
    return mantissa_evidence + math.copysign(trusted_lead, lead)


def _mantissa_evidence(values: Array) -> float | None:
    """Bits for bfloat16 over float16 from the mantissas alone, or None if they cannot tell.

    Values that spread over octaves have more small mantissas than large ones (Benford's law),
    whatever their distribution. The same seven bits of a float16 are its lowest, and are uniform.
    """
    magnitudes = np.abs(to_double(values))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if len(np.unique(magnitudes)) < _FEWEST_DISTINCT_VALUES:
        return None
    lower_quartile, upper_quartile = np.percentile(np.log2(magnitudes), (25, 75))
    if upper_quartile - lower_quartile < _LEAST_SPREAD_IN_OCTAVES:
        return None
    # Each mantissa as a whole number from 128 to 255. frexp gives it as a fraction from 0.5 to 1.
    mantissas = 2 * _BFLOAT16_MANTISSAS * np.frexp(magnitudes)[0]
    benford_chances = np.log2(1 + 1 / mantissas)
    uniform_chance = 1 / _BFLOAT16_MANTISSAS
    return float(np.log2(benford_chances / uniform_chance).sum())
