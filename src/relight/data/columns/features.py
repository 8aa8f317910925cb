"""The features that one column of training data gives, or why it gives none."""

from collections import Counter
from dataclasses import dataclass

from relight.core.errors import InputError
from relight.data.base import DatePart, Feature, Form
from relight.data.columns.kinds import (
    FEW_LABELS,
    check_values,
    date_order,
    is_ragged,
    kind_of,
    labels_of,
    list_width,
)
from relight.data.columns.labels import case_may_matter, in_one_case, labels_spelt_like_gaps
from relight.data.columns.numbers import FEW_ROWS, centre_of, holds_codes
from relight.data.columns.profile import Profile
from relight.data.columns.values import Notation
from relight.data.limits import MAX_CATEGORIES
from relight.data.needs import Needs
from relight.data.spec import DateOrder, FilesData

OTHER_ROLE = ", or name the column in data.categorical or data.exclude"


@dataclass
class FeatureReading:
    name: str
    profile: Profile
    spec: FilesData
    needs: Needs
    notation: Notation
    declared: bool
    """It is listed in data.categorical."""
    numeric: bool
    """It is listed in data.numeric."""
    form: Form | None
    precedent: list[Feature] | None
    """The champion's features of this column, which settle what the values leave open."""
    whole: bool
    """The profile covers every row."""

    def __post_init__(self) -> None:
        self.is_new = False
        """Whether format 1 read it otherwise."""

    @property
    def is_text(self) -> bool:
        kind = kind_of(self.profile)
        declared = self.declared or (self.needs.trees and "categorical" in self.profile.traits)
        if declared and kind not in ("list", "unsupported"):
            return True
        return not self.numeric and (kind == "text" or holds_codes(self.name, self.profile))

    def features(self) -> list[Feature] | str:
        found = self._features()
        if isinstance(found, str):
            self.is_new |= self.form is not None and self.form.kind in ("digits", "serial")
            return found
        for feature in found:
            feature.form = self.form
            if (
                self.needs.trees
                and feature.categories is None
                and not isinstance(feature.part, str)
            ):
                feature.offset = centre_of(self.profile, feature.part)
            self.is_new |= bool(feature.offset or feature.form)
        return found

    def as_time(self) -> Feature:
        """How `data.time` is read: as dates, or as numbers that rise with time."""
        name, kind = self.name, kind_of(self.profile)
        if kind not in ("date", "number") and (self.whole or kind != "empty"):
            raise InputError(f"data.time: column {name!r} holds neither dates nor numbers.")
        if kind != "date":
            return Feature(name=name, form=self.form)
        self._clock()  # Stamps with and without a zone cannot be put in order.
        order, zone = self._date_order(), self.spec.timezone
        return Feature(name=name, part="days", date_order=order, timezone=zone, form=self.form)

    def _features(self) -> list[Feature] | str:
        name, profile, kind = self.name, self.profile, kind_of(self.profile)
        if kind == "list":
            if is_ragged(profile) and not self.spec.features:
                return "lists of different lengths"
            parts = range(list_width(name, profile, commonest=self.spec.sets_aside))
            return [Feature(name=f"{name}_{i}", column=name, part=i) for i in parts]
        if kind == "unsupported":
            return "neither numbers, text nor dates"
        if kind == "empty" and self.whole:
            return "no values"
        if self.is_text:
            self.is_new = kind != "text" and not self.declared and holds_codes(name, profile)
            return self._categories()
        if kind == "date":
            return self._dates()
        if self.form and self.form.kind == "clock" and not (self.needs.trees or self.spec.features):
            return "times of day (data.features can name them, as hours)"
        if self.whole and not self.spec.sets_aside:
            check_values(name, profile, "number", OTHER_ROLE)
        return [Feature(name=name)]

    def _categories(self) -> list[Feature] | str:
        what = "codes with leading zeros (data.numeric reads them as numbers)"
        if not self.needs.trees:
            return f"{what if self.is_new else 'text'}, and {self.needs.model} takes only numbers"
        if (plain := labels_of(self.profile, self.notation)) is None:
            return f"text with more than {MAX_CATEGORIES:,} different values, the limit"
        labels, sensitive = plain + self._labels_beside_gaps(plain), self.spec.case_sensitive
        any_case = not (case_may_matter(labels) if sensitive is None else sensitive)
        labels = in_one_case(labels) if any_case else labels
        unique = len(labels) == labels.total() > FEW_ROWS
        insisted = self.spec.features or self.declared
        if not insisted and (unique or len(labels) > max(FEW_LABELS, labels.total() / 2)):
            what = what if self.is_new else "free text"
            return f"{what}, mostly different in each row (data.categorical keeps it)"
        self.is_new |= labels.keys() != plain.keys()
        if not labels:
            return "no values"
        return [Feature(name=self.name, categories=sorted(labels), any_case=any_case)]

    def _labels_beside_gaps(self, others: Counter[str]) -> Counter[str]:
        """Where nothing else is missing, trees tell None from the other labels as it is."""
        found = labels_spelt_like_gaps(self.profile.labels or Counter(), others)
        found = Counter({k: n for k, n in found.items() if k not in self.spec.missing_values})
        return found if others.total() + found.total() < self.profile.rows else Counter()

    def _dates(self) -> list[Feature] | str:
        name, profile = self.name, self.profile
        if not (self.needs.trees or self.spec.features):
            return "dates (data.features can name them, as days since 1970)"
        if self.whole and not self.spec.sets_aside:
            check_values(name, profile, "date", OTHER_ROLE)
        if (order := self._date_order()) is None:
            return 'dates with the day or the month first (set data.date_order to "dmy" or "mdy")'
        parts: list[DatePart] = ["days"]
        if self.needs.trees:
            parts += ["month", "weekday"]
            parts += ["hour"] if "clock" in profile.traits else []
        common = Feature(
            name=name,
            column=name,
            date_order=order if "order matters" in profile.traits else self.spec.date_order,
            timezone=self.spec.timezone,
            clock=self._clock(),
        )
        return [common.model_copy(update={"name": f"{name}_{p}", "part": p}) for p in parts]

    def _date_order(self) -> DateOrder | None:
        before = self.precedent[0].date_order if self.precedent else None
        order = date_order(self.profile, self.spec.date_order or before)
        if order is None and self.whole and self.precedent != []:
            raise InputError(
                f"Column {self.name!r} may have the day or the month first. "
                'Set data.date_order to "dmy" or "mdy", or name the column in data.exclude.'
            )
        return order

    def _clock(self) -> str | None:
        zoned, local = ("zoned" in self.profile.traits), ("no zone" in self.profile.traits)
        if self.spec.timezone or zoned != local:
            return self.spec.timezone or ("UTC" if zoned else "local")
        if zoned and not (self.precedent and self.precedent[0].clock is None):
            raise InputError(
                f"Column {self.name!r} has time stamps with a zone, and others without. "
                "Set data.timezone to the zone of those that have none."
            )
        return None
