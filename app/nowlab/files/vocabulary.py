"""Lists the titles that plant and lab systems give their columns, and how they write units."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from nowlab.conversion.tag_names import tag_key


class NamePatterns:
    """Matches a name against space-separated regular expressions.

    Case, accents, punctuation and a trailing part in brackets are ignored.
    """

    def __init__(self, patterns: str) -> None:
        self.text = patterns
        self._patterns = [re.compile(unaccented(pattern)) for pattern in patterns.split()]

    def rank(self, name: str) -> int | None:
        """Returns the index of the first pattern that matches. Lower means more certain."""
        bare = _bare(name[:100])
        return next((at for at, word in enumerate(self._patterns) if word.fullmatch(bare)), None)

    def __contains__(self, name: str) -> bool:
        return self.rank(name) is not None


def mentions(title: str, kind: NamePatterns) -> bool:
    """Tells whether a title, or one of its words, matches these patterns."""
    return any(word in kind for word in (title, *re.split(r"[\W_]+", title[:100])))


@lru_cache(maxsize=16_384)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", unaccented(tag_key(without_brackets(name))))


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def without_brackets(name: str) -> str:
    return re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", name)


DRAWN = NamePatterns(
    ".*(sampled|drawn|collect|taken|probenahme|entnahme|prelev|muestreo|отбор|采样|取样).* "
    "sampl(e|ing)(date|time)+"
)
ARRIVED = NamePatterns(
    ".*(arriv|report|releas|authori[sz]|approv|freigabe|gemeldet).* "
    ".*(result(s)?(date|time|received|at)|complet|entered|available|analy[sz]ed).* "
    "(analysis|test)(date|time)+"
)
TIME = NamePatterns(
    "(date|time|stamp|utc|local|epoch|unix)+(string|andtime|ms|s)? t ts tstamp "
    ".*(time|date|zeit|datum|fecha|hora|heure|время|дата|时间|日期|日時|時刻|日付|시간|일시).* "
    "data czas tid tijd ora tarih"
)
_WHEN = (
    "(date|time|stamp|utc|local|at|datum|(uhr)?zeit|fecha|hora|heure|data|ora|tijd|de|du|di"
    "|дата|время|时间|日期|時刻|日時|시간|일시)*"
)
_OF_SAMPLE = (
    "(sampl(e|ed|ing)|composite|comp|collect(ion|ed)?|period|shift|interval|window|lab"
    "|probe(n|nahme)?|schicht|muestr(a|eo)|prelevement|echantillon|отбора?|采样|取样)*"
)


def _start_or_end_patterns(words: str) -> NamePatterns:
    """Returns patterns for titles such as "End" and "Sample end time", but not "Analysis end"."""
    return NamePatterns(f"{_OF_SAMPLE}{_WHEN}({words.replace(' ', '|')}){_WHEN}(of)?{_OF_SAMPLE}")


START = _start_or_end_patterns(
    "start(ed)? begin(n|ning)? from von anfang inicio desde debut inizio van od "
    "начало начала 开始 開始 시작"
)
END = _start_or_end_patterns(
    "end(e|ed)? stop to until till bis fin hasta fine fim einde? tot do koniec конец конца "
    "окончани[ея] 结束 終了 종료"
)
TIME_OF_DAY = NamePatterns("(sample)?time(ofday)? (uhr)?zeit hora heure ora tijd время")
ANY_TIME = NamePatterns(f"{TIME.text} {DRAWN.text} {ARRIVED.text} received.* start stop")
TIME_PARTS = {
    "year": NamePatterns("year yr y(y|yyy)? jahr jjjj annee an+o aaaa jaar rok год 年"),
    "month": NamePatterns("month mon? mm? monat mois mese? maand месяц 月"),
    "day": NamePatterns("day(ofmonth)? dd? dy da tag tt jour jj dia giorno dag день 日"),
    "hour": NamePatterns("hour hr hh(24|mm)? stunde heure hora ora uur час 时 時"),
    "minute": NamePatterns("minut[eo] min? mm mn минута 分"),
    "second": NamePatterns("second[eo]? ss sec sekunde segundo секунда 秒"),
    "millisecond": NamePatterns("millitm msec milliseconds?"),
}
TIME_UNITS = {
    "days": NamePatterns("d days? tage jours dias"),
    "hours": NamePatterns("h hrs? hours? std stunden heures horas ч"),
    "minutes": NamePatterns("mins? minut(es?|en|os) мин"),
    "seconds": NamePatterns("s secs? seconde?s? sek(unden)? segundos сек"),
    "milliseconds": NamePatterns("ms"),
}
ELAPSED = NamePatterns(
    ".*elapsed.* (rel|relative|process|batch|culture)?(time|t|eft|zeit|temps|tiempo|время|时间)"
    "(in)?(d|days|h|hrs?|hours|min|minutes|s|sec|seconds|ms)? hours? days? minutes seconds"
)
TAG = NamePatterns(
    "tag(name|path|id)? var(iable)?(name)? (pi)?point(name)? item(name|id)? "
    "(node|signal|series)(name|id)? "
    "(component|parameter|param|analyte|property|determinand)(name)? messstelle field datasource "
    "тег параметр 位号 "
    "(test|analysis|sensor|channel|metric|measurement)(name|id)? tagindex path name"
)
VALUE = NamePatterns(
    "(var|tag|real|float|num|numeric|iptrend|process)?val(ue)? (numeric|reported|final)?result "
    "resultvalue (formatted)?entry reading (mess)?wert ergebnis valor valeur valore значение "
    "результат 数?值 値"
)
TEXT_VALUE = NamePatterns("(string|str|text|v|digital)val(ue)? val(ue)?(string|text)")
SHARE_GOOD = NamePatterns("(is|percent(age)?|pct)?(good|valid)(percent|pct)? confidence")
QUALITY = NamePatterns(
    "opcquality (data|value|iptrend)?(quality|qstatus|validity)(code|flag)? qualitat calidad "
    "qualite качество dataintegrity quality(string|text|name|detail) "
    f"(is)?questionable (value|result)?status(code)? sts[0-9]* {SHARE_GOOD.text}"
)
PRODUCT_QUALITY = NamePatterns("(?!.*(good|valid|questionable|opc)).*")
OPC_QUALITY = NamePatterns("opcquality dataintegrity")
GOOD = NamePatterns("good.* .*good ok(0x0+)? true yes valid gut gültig buen[ao] bon(ne)? хорош.*")
BAD = NamePatterns(
    ".*bad.* .*not?good.* uncertain.* questionable doubtful suspect invalid false no error.* stale "
    "nodata reject(ed)? cancell?ed void(ed)? retracted (comm|sensor|device|calc).*fail.* .*timeout "
    "schlecht ungültig unsicher mal[ao] mauvaise? плох.*"
)
OUT_OF_SPEC = NamePatterns("(outof|off)spec.* oos high low")  # the product is bad, not the reading
QUESTIONABLE = NamePatterns("(is)?questionable")  # PI's flag, where true means bad
QUALIFIER = NamePatterns("(result)?(qualifier|prefix) sign")
UNIT = NamePatterns(
    "(eng|engineering|result|rlt)?units?(abbreviation|name|ofmeasure)? uom einheit unidad unite"
)
SAMPLE_POINT = NamePatterns("sampl(e|ing)(point|location) location probenahmestelle")
SAMPLE_ID = NamePatterns(
    "(sample|lab|lims|specimen|result)(id|no|nr|number|code|ref) proben?(id|nr|nummer) "
    "sample probe muestra echantillon проба id"
)
BATCH = NamePatterns("batch")
REMARK = NamePatterns(
    "comments? remarks? notes? bemerkung(en)? kommentar marker description substituted annotated"
)
# What differs between repeated measurements of one thing.
REPETITION = NamePatterns(
    "(rep(licate|eat)?|retest|run|injection)(no|nr|number)? shift schicht analyst operator "
    "technician user(name)? .*edby"
)
ASIDES = NamePatterns(f"{REMARK.text} {REPETITION.text} {TEXT_VALUE.text}")
COUNTER = NamePatterns(
    "step index(level0)? idx rows?(no|id|number)? n no nr id record sample unnamed0"
)
SOURCE = NamePatterns(
    "(result|data)?(source|origin) (daten)?quelle herkunft fuente origen fonte источник 来源"
)
GRADE = NamePatterns(
    "(current|active|running)?(product(ion)?|operating|op|paper|steel|resin|polymer|feed|crude)?"
    "(grade|product|recipe|mode|campaign)(name|code|id|type|no)? (crude|feed|fuel|ore)type "
    "(produkt)?sorte produkt rezept(ur)? fahrweise betriebsart grado producto receta produit "
    "recette prodotto ricetta марка сорт продукт режим 牌号 品种 銘柄 品種"
)
# What says how a result or a reading was judged.
VERDICT = NamePatterns(
    "pass(ed)? fail(ed)? n?ok notok n?io good bad high low accept(ed)? reject(ed)? "
    "(on|in|off|outof)(spec|grade).* oos (non)?conform.* prime scrap"
)
QUALITY_WORD = NamePatterns("good.* .*bad.* uncertain.* questionable (in)?valid error.* ok")
IDENTIFIER = NamePatterns("(batch|lot|charge|heat|order|sample|serial)(id|no|nr|number|name|code)?")
NO_CATEGORY = (
    REMARK, REPETITION, QUALITY, QUALIFIER, UNIT, SAMPLE_ID, SAMPLE_POINT, SOURCE,
    START, END, TIME, IDENTIFIER,
)  # fmt: skip
SUMMARY = NamePatterns(
    "(grand|sub)?totals? sum(me)? average avg mean min(imum)? max(imum)? gesamt итого"
)

# For both Python and Polars. A degree sign is often mangled by a wrong code page.
UNIT_PATTERN = (
    r"(?i:(?:wt|vol|mol|gew|mass)?[. -]?%\S{0,6}|(?:[°ºø]|deg ?)[cfk]?|℃|pp[mb][vw]?|[km]?pa[ag]?"
    r"|m?bar[ag]?|psi[ag]?|[kmµμ]?g|t|lbs?|[kmcµμn]?m[23²³]?|m?l|[kmg]?wh?|[km]?[va]|k|c|f|hz|rpm"
    r"|[tg]p[hmd]|bpd|cp|cst|ntu|min|h|s|mmhg"
    r"|[a-zµμ]{1,5}[23²³]?/(?:[0-9]{2,3} ?)?[a-zµμ]{1,3}(?:[23²³ý]g?)?)"
)


def are_units(cells: Iterable[str]) -> bool:
    """Tells whether most cells are units. Short ones such as A or M2 alone may be plant lines."""
    words = set(cells) - {""}
    units = [word for word in words if re.fullmatch(UNIT_PATTERN, word)]
    telling = any(not re.fullmatch(r"[A-Za-z]\d?|[A-Z]/[A-Z]|n/a", unit) for unit in units)
    return telling and 2 * len(units) >= len(words)


def names_the_lab(cell: str) -> bool:
    lab = r"(?<![a-z])(lab|labo|lims)(?![a-z])|labor(?![b-z])|лаборат|实验室|化验"
    return bool(re.search(lab, tag_key(cell)))


def names_an_analyser(cell: str) -> bool:
    """Tells whether a cell has a word for an analyser, or a tag such as AI101 or 12-QT-3."""
    analyser = r"anal[yi][sz]|анализатор|分析仪|(on|in).?line|(?<![a-z])[aq][iter]{1,3}[-_ ]?[0-9]"
    return bool(re.search(analyser, tag_key(cell)))


def unit_in(cell: str) -> str:
    """Returns the unit that a header cell gives, as in "kg/h" or "Mean [%]"; else ""."""
    bracketed = re.search(r"[(\[]([^()\[\]]*)[)\]]$", cell)
    text = bracketed[1].strip() if bracketed else cell
    wholly_bracketed = bracketed is not None and bracketed.start() == 0
    return text if wholly_bracketed or re.fullmatch(UNIT_PATTERN, text) else ""
