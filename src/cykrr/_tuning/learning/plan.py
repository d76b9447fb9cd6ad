"""Which candidates learn their parameters, and what is then left for exact scores to settle."""

from dataclasses import replace
from itertools import compress

from cykrr._tuning import large
from cykrr._tuning.candidates import Candidate, innermost, read_candidates
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds, Validation
from cykrr._tuning.learning import gradients
from cykrr._tuning.learning.blocks import DistinctRows
from cykrr._tuning.learning.learner import Entrant
from cykrr._tuning.learning.outliers import wrong_rows
from cykrr._tuning.learning.race import Race
from cykrr._tuning.options import SearchOptions
from cykrr._tuning.scoring.scores import Scoring


def _is_raced(candidate: Candidate, options: SearchOptions) -> bool:
    """Whether it has more to learn than alpha, and than a gamma from the caller's grid."""
    is_gridded = candidate.is_open and options.gammas is not None and not candidate.per_feature
    is_rival = candidate.is_auto and not candidate.space.kernel._is_linear
    return is_rival or candidate.is_sum or (any(candidate.opened) and not is_gridded)


def _settle(
    race: Race, finalists: list[Entrant], cv: CrossValidation, options: SearchOptions
) -> list[Candidate]:
    """The race scored exact fits, at any alpha, on folds that train on all the other rows."""
    is_ordinary = isinstance(cv.plan, Folds) and cv.plan.trains is None
    if is_ordinary and not (cv.is_approximate or options.has_grid):
        winner = race.as_candidate(finalists[0])
        is_local = [not part._refusal("per_feature") for part in innermost(winner.space.kernel)]
        if not all(compress(is_local, winner.opened)):
            return [winner]  # a scale that is no length has plateaus, on which descent stops
        # Compact blocks have the density of all the rows, but only a distance kernel goes by that.
        is_settled = all(is_local) or winner.is_auto or race.is_whole(finalists[0])
        has_alphas = is_settled and not options.alpha_per_target
        return [replace(winner, unsettled=None if has_alphas else "alpha")]
    found = [race.as_candidate(each) for each in finalists]
    if isinstance(cv.plan, Validation):  # whose rows the race never saw
        found = [replace(each, optimism=1.0) for each in found]
    return found if options.gammas is None else [replace(each, unsettled="alpha") for each in found]


def learn(
    candidates: list[Candidate], cv: CrossValidation, options: SearchOptions
) -> tuple[list[Candidate], tuple[int, ...]]:
    """The candidates that go on to be scored exactly, and the rows whose targets are wrong."""
    raced = [each for each in candidates if _is_raced(each, options)]
    has_gammas = options.gammas is not None
    rest = [each for each in candidates if each not in raced or (has_gammas and each.is_open)]
    if not (entered := raced or (rest if options.learns else [])):
        return candidates, ()
    if cv.data.gradients:
        found = gradients.learn(raced, cv)
        return rest + [
            replace(each, unsettled="alpha" if options.has_grid else None) for each in found
        ], ()

    if len(distinct := DistinctRows(cv)) < 2:
        return candidates, ()
    race = Race(distinct, options, Scoring.of(options, cv))
    leads = race.lead(entered)
    if "outliers" in options.learns and (wrong := tuple(wrong_rows(race, leads, cv).tolist())):
        cv = cv.without_outliers(wrong)  # which changes the scaling, so all starts again
        candidates = large.sized(read_candidates(options, cv.problem, cv.run), cv.data, options)
        options = options._replace(learns=options.learns - {"outliers"})
        return learn(candidates, replace(cv, settings=candidates[0].settings), options)[0], wrong
    if not (finalists := race.finalists(leads, entered[1:])):
        return candidates, ()
    powers = dict.fromkeys([leads[0].power, finalists[0].power])
    rest = [replace(each, power=power) for power in powers for each in rest]
    for field in () if options.kernels else (leads, finalists):
        rest = race.keep_up(rest, field)
    return rest + (_settle(race, finalists, cv, options) if raced else []), ()
