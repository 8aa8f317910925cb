"""From the profiles of its columns to the schema of a data set."""

from dataclasses import dataclass, field, replace

from relight.core.data_spec import FilesData
from relight.core.errors import InputError
from relight.core.model_spec import ModelSpec, XGBoostSpec
from relight.data.base import Column, DatePart, Feature, Schema
from relight.data.columns import doubts
from relight.data.columns.kinds import (
    FEW_LABELS,
    check_values,
    date_order,
    kind_of,
    labels_of,
    list_width,
    mean_of,
)
from relight.data.columns.profile import Profile
from relight.data.columns.targets import settle_target
from relight.data.columns.values import Notation
from relight.data.description import describe
from relight.data.limits import MAX_CATEGORIES, MAX_FEATURES, check_limit
from relight.data.missing import missing_notices
from relight.data.names import MATRIX, listed
from relight.data.pieces import Ask, Findings, Layout
from relight.data.roles import Binding, Origin, assign_roles

FEW_ROWS = 10
OTHER_ROLE = ", or name the column in data.categorical or data.exclude"


@dataclass
class Understanding:
    schema: Schema
    binding: Binding
    notices: list[str] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)


class NewSchema:
    """Decides how training data becomes a matrix."""

    def __init__(self, spec: FilesData, model: ModelSpec, layout: Layout) -> None:
        self.spec, self.model, self.layout = spec, model, layout
        self.boosting = isinstance(model, XGBoostSpec)
        self.roles = roles = assign_roles(spec, layout, str(layout.file))
        self.notation = Notation(tuple(spec.missing_values), spec.default_missing)
        target = [roles.target] if roles.target else []
        self.ask = Ask(
            columns=(*roles.candidates, *target),
            notation=self.notation,
            labelled=roles.categorical.union(target),
            id=roles.id,
            thorough=not self.boosting and spec.missing == "fill" and spec.fill_value is None,
            doubted=frozenset(filter(doubts.is_named_like_a_date, roles.candidates)),
        )

    def learn_from(self, sample: Findings) -> None:
        """Fractions in the target settle regression, so the scan need not collect its values."""
        target = self.roles.target
        may_regress = isinstance(self.model, XGBoostSpec) and self.model.task != "classification"
        if not (target and may_regress):
            return
        profile = sample.profiles[target]
        if "fraction" in profile.traits and not self._is_text(target, profile):
            self.ask = replace(self.ask, labelled=self.ask.labelled - {target})

    def unlabelled(self, findings: Findings) -> set[str]:
        """Text columns whose labels are incomplete, since some pieces held only numbers."""
        return {
            name
            for name, profile in findings.profiles.items()
            if self.boosting
            and profile.labels is not None
            and profile.labelled_rows < profile.rows
            and self._is_text(name, profile)
        }

    def understand(self, findings: Findings, *, whole: bool) -> Understanding:
        """`whole` says that the findings cover every row, so that doubts become errors."""
        spec, roles, layout, profiles = self.spec, self.roles, self.layout, findings.profiles
        features: list[Feature] = []
        origins: list[Origin] = []
        left_out = dict.fromkeys(roles.saved_index, "a saved pandas index")
        for name in roles.candidates:
            found = self._features(name, profiles[name], whole)
            if isinstance(found, list):
                features += found
                parts = roles.picks if name == MATRIX else [feature.part for feature in found]
                origins += [(name, part) for part in parts]
            elif spec.features and whole:
                raise InputError(f"data.features: column {name!r} cannot be a feature: {found}.")
            else:
                left_out[name] = found
        notices = [
            f"Left out {listed(name for name in left_out if left_out[name] == why)}: {why}."
            for why in dict.fromkeys(left_out.values())
        ]
        for feature in features:
            if feature.categories:
                profile = profiles[feature.name]
                notices += doubts.category_notices(feature.name, profile, feature.categories)
            elif feature.column is None and not layout.matrix_names:
                notices += doubts.number_notices(feature.name, profiles[feature.name])
        if roles.id:
            notices += doubts.id_notices(roles.id, findings.ids)
        if whole and not features:
            raise InputError(" ".join([f"{layout.file} has no column to learn from.", *notices]))
        check_limit(len(features), MAX_FEATURES, "features", str(layout.file))
        used = {name: profiles[name] for name, _ in origins}
        traits = set().union(*(profile.traits for profile in used.values()))
        schema = Schema(
            features=_uniquely_named(features),
            id=roles.id,
            dtype="float64" if "wide" in traits and not self.boosting else "float32",
            sparse="sparse" in traits,
            unnamed_columns=None
            if layout.named
            else len(layout.matrix_names or layout.all_columns),
            missing="keep" if self.boosting else spec.missing,
            missing_values=spec.missing_values,
            default_missing=spec.default_missing,
        )
        if schema.missing == "fill":
            for feature, (name, part) in zip(features, origins, strict=True):
                feature.fill = spec.fill_value
                if feature.fill is None and whole:
                    feature.fill = mean_of(used[name], part if isinstance(part, int) else None)
        if roles.target:
            schema.target, more = settle_target(
                roles.target,
                profiles[roles.target],
                self.model,
                self.notation,
                declared=roles.target in roles.categorical,
                whole=whole,
            )
            notices += more
        binding = Binding(origins, roles.target, roles.id)
        notices += missing_notices(schema, binding, profiles, whole=whole)
        return Understanding(
            schema, binding, notices, describe(layout, schema, binding, profiles, left_out)
        )

    def _is_text(self, name: str, profile: Profile) -> bool:
        declared = name in self.roles.categorical or (
            self.boosting and "categorical" in profile.traits
        )
        return kind_of(profile) == "text" or (
            declared and kind_of(profile) not in ("list", "unsupported")
        )

    def _features(self, name: str, profile: Profile, whole: bool) -> list[Feature] | str:
        """The column's features, or why it has none."""
        kind = kind_of(profile)
        if name == MATRIX:
            return [Feature(name=self.layout.matrix_names[i]) for i in self.roles.picks]
        if kind == "list":
            parts = range(list_width(name, profile))
            return [Feature(name=f"{name}_{i}", column=name, part=i) for i in parts]
        if kind == "unsupported":
            return "neither numbers, text nor dates"
        if kind == "empty" and whole:
            return "no values"
        if self._is_text(name, profile):
            return self._categories(name, profile)
        if kind == "date":
            return self._date_features(name, profile, whole)
        if whole:
            check_values(name, profile, "number", OTHER_ROLE)
        return [Feature(name=name)]

    def _categories(self, name: str, profile: Profile) -> list[Feature] | str:
        if not self.boosting:
            return f"text, and {self.model.kind} takes only numbers"
        labels = labels_of(profile, self.notation)
        if labels is None:
            return f"text with more than {MAX_CATEGORIES:,} different values, the limit"
        insisted = self.spec.features or name in self.roles.categorical
        unique = len(labels) == labels.total() > FEW_ROWS
        if not insisted and (unique or len(labels) > max(FEW_LABELS, labels.total() / 2)):
            return "free text, mostly different in each row (data.categorical keeps it)"
        return [Feature(name=name, categories=sorted(labels))] if labels else "no values"

    def _date_features(self, name: str, profile: Profile, whole: bool) -> list[Feature] | str:
        if not (self.boosting or self.spec.features):
            return "dates (data.features can name them, as days since 1970)"
        if whole:
            check_values(name, profile, "date", OTHER_ROLE)
        if (order := date_order(profile, self.spec.date_order)) is None:
            return 'dates with the day or the month first (set data.date_order to "dmy" or "mdy")'
        parts: list[DatePart] = ["days"]
        if self.boosting:
            parts += (
                ["month", "weekday", "hour"] if "clock" in profile.traits else ["month", "weekday"]
            )
        stored = order if "order matters" in profile.traits else self.spec.date_order
        return [
            Feature(name=f"{name}_{part}", column=name, part=part, date_order=stored)
            for part in parts
        ]


def _uniquely_named(features: list[Feature]) -> list[Feature]:
    taken = {feature.name for feature in features if feature.column is None}
    for feature in features:
        if feature.column is not None:
            while feature.name in taken:
                feature.name += "_"
            taken.add(feature.name)
    return features
