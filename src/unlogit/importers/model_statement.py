"""What a printed summary states above its coefficients: the kind of model, its link and its offsets."""

import re
from dataclasses import dataclass

from unlogit.importers.design_names import split_call
from unlogit.models.links import LINKS, Link
from unlogit.utils.errors import InputError, shorten_repr

# The links of statsmodels' models by class name. "" is a model whose summary has its own line for the link, or none.
_STATSMODELS_LINKS = {
    **dict.fromkeys(("OLS", "WLS", "GLS", "GLSAR", "RLM", "QuantReg"), "identity"),
    **dict.fromkeys(("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson"), "log"),
    "Logit": "logit",
    "Probit": "probit",
    "MNLogit": "softmax",
    "GLM": "",
    "GEE": "",
}
_MODELS_WITH_DISPERSION_ROW = ("NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
# The default link of each of R's families (stats::family).
_R_FAMILY_LINKS = {
    **dict.fromkeys(("binomial", "quasibinomial"), "logit"),
    **dict.fromkeys(("poisson", "quasipoisson"), "log"),
    **dict.fromkeys(("gaussian", "quasi"), "identity"),
    "Gamma": "inverse",
    "inverse.gaussian": "1/mu^2",
}
_R_LINK_NAMES = ("logit", "probit", "cloglog", "cauchit", "identity", "log", "sqrt", "inverse")
# R's names, and statsmodels' class names in lower case and without underscores, where they differ from `LINKS`.
_LINK_ALIASES = {
    "1/mu^2": "inverse-square",
    "inversesquared": "inverse-square",
    "inversepower": "inverse",
    "cauchy": "cauchit",
}
_R_FUNCTIONS = ("lm", "glm", "glm.nb", "svyglm", "coxph")
HAZARD_NOTE = "The document has no baseline hazard, so its model is exp(score), the hazard relative to a score of 0."


@dataclass(frozen=True)
class ModelStatement:
    link: Link | None = None
    # False if `link` is that of the fit, while the deployed answer may be on another scale.
    is_link_stated: bool = True
    # Expressions whose coefficient is fixed at 1.
    offsets: tuple[str, ...] = ()
    # The names of rows that are no terms, such as a dispersion.
    auxiliary_names: tuple[str, ...] = ()
    # The number of coefficients apart from intercepts, at least.
    min_slope_count: int = 0
    # Whether a first class, with all coefficients 0, precedes the classes that the rows name.
    omits_reference_class: bool = False
    rounding_error_factor: float = 1.0
    notes: tuple[str, ...] = ()


def read_model_statement(preamble: str, source: str) -> ModelStatement:
    """Read the lines above a printout's coefficients, whose whitespace is collapsed."""
    if calls := re.findall(r"(?m)^Call:\s*", preamble):
        call_text = preamble[preamble.rindex("Call:") + len(calls[-1]) :]
        return _read_r_call(" ".join(call_text.split()), source)
    if model_name := _find_field(preamble, "(?<!Df )Model"):
        return _read_statsmodels_fields(model_name, preamble, source)
    return ModelStatement()


def _find_field(preamble: str, label: str, value_pattern: str = r"[\w.]+") -> str:
    matches = re.findall(rf'\b{label}:[ ,;"]*({value_pattern})', preamble)
    return matches[-1] if matches else ""


def _read_statsmodels_fields(model_name: str, preamble: str, source: str) -> ModelStatement:
    if model_name not in _STATSMODELS_LINKS:
        raise InputError(
            f"{source} is a summary of statsmodels' {model_name}, which is not supported. "
            f"Use one of {', '.join(_STATSMODELS_LINKS)}, or write a table of terms and coefficients."
        )
    link_name = _STATSMODELS_LINKS[model_name] or _find_field(preamble, "Link Function").lower()
    response = _find_field(preamble, r"Dep(?:\.|endent) Variable", r"\[.*\]|[^\s,;]+")
    notes = _describe_transformed_response(response, link_name)
    is_link_stated = not notes
    if match := re.match(r"\['([^']*)', ", response):
        notes += (f"The score is for {match[1]}, the first column of the response.",)
    if link_name == "log":
        notes += ("statsmodels prints no exposure or offset, so the model is the rate at an exposure of 1.",)
    return ModelStatement(
        _get_link(link_name, source),
        is_link_stated,
        auxiliary_names=("alpha",) if model_name in _MODELS_WITH_DISPERSION_ROW else (),
        min_slope_count=int(_find_field(preamble, "Df Model", "[0-9]{1,9}") or 0),
        notes=notes,
    )


def _read_r_call(text: str, source: str) -> ModelStatement:
    call = split_call(text)
    if call is None or call[0] not in _R_FUNCTIONS:
        raise InputError(
            f"{source} is a summary of {shorten_repr(text.partition('(')[0], 40)}, which is not supported. "
            f"Use one of R's {', '.join(_R_FUNCTIONS)}, or write a table of terms and coefficients."
        )
    function, arguments = call[0], _parse_named_arguments(call[1])
    if re.search(r"contr\.(?!treatment|SAS)", arguments.get("contrasts", "")):
        raise InputError(f"{source} has contrasts = {arguments['contrasts']}. Refit with treatment contrasts.")
    formula = arguments.get("formula", "")
    offset_calls = (split_call(formula[match.start() :]) for match in re.finditer(r"\boffset\(", formula))
    offsets = (*(call[1][0] for call in offset_calls if call), *filter(None, [arguments.get("offset")]))
    if function == "coxph":
        return ModelStatement(LINKS["log"], is_link_stated=False, offsets=offsets, notes=(HAZARD_NOTE,))
    if function == "glm.nb":
        link_name = arguments.get("link", "log").strip('"')
    else:
        link_name = _parse_r_family(arguments.get("family", "gaussian"))
    notes = _describe_transformed_response(formula.partition("~")[0].strip() if "~" in formula else "", link_name)
    return ModelStatement(_get_link(link_name, source), not notes, offsets, notes=notes)


def _parse_named_arguments(arguments: list[str]) -> dict[str, str]:
    return {match[1]: match[2] for text in arguments if (match := re.fullmatch(r"([\w.]+) = (.*)", text))}


def _parse_r_family(text: str) -> str:
    """Return the link of a `family` argument, or "" if a variable holds it."""
    text = text.strip('"').removeprefix("stats::")
    family, arguments, _ = split_call(text) or (text, [""], "")
    link_text = _parse_named_arguments(arguments).get("link", "" if "=" in arguments[0] else arguments[0])
    if family not in _R_FAMILY_LINKS:
        link_text = link_text if link_text.strip('"') in _R_LINK_NAMES else ""
    if not link_text:
        return _R_FAMILY_LINKS.get(family, "")
    is_variable = re.fullmatch(r"[\w.]+", link_text) and link_text not in _R_LINK_NAMES
    return "" if is_variable else link_text.strip('"')


def _get_link(name: str, source: str) -> Link | None:
    name = _LINK_ALIASES.get(name.replace("_", ""), name)
    if name and name not in LINKS:
        raise InputError(
            f"{source} has the link {shorten_repr(name)}, which is not supported. To compare linear predictors, write "
            "its coefficients as a table with the link identity."
        )
    return LINKS[name] if name else None


def _describe_transformed_response(response: str, link_name: str) -> tuple[str, ...]:
    if link_name != "identity" or "(" not in response or response.startswith("Q("):
        return ()
    return (
        f"The response is {shorten_repr(response, 60)}, so the score is on that scale. "
        "If the answers are not, state the link.",
    )
