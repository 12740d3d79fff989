"""The words that may follow a number without changing it. Any other word is part of the answer."""

import re

# ruff: noqa: RUF001

# Each unit has its short name first, and then its other names in the singular, or in both forms if they differ much.
_UNITS = """
    m meter metre mètre metro metri м метр метра метров 米;
    cm centimeter centimetre zentimeter centimètre centímetro centimetri см 厘米;
    mm millimeter millimetre millimètre milímetro millimetri мм 毫米;
    km kilometer kilometre kilomètre kilómetro quilômetro chilometri км 千米 公里; dm decimeter дм 分米;
    nm nanometer nanometre; in inch inche; ft foot feet; yd yard; mi mile; acre 亩; ha hectare hektar hectárea 公顷;
    g gram gramm gramme gramo grama grammi г 克; kg kilogram kilogramm kilogramme kilogramo kilo кг 千克 公斤;
    mg milligram; t ton tonne tonnen tonelada 吨; lb pound; oz ounce; 斤;
    L l liter litre litro litri л 升; mL ml milliliter millilitre мл 毫升; cc; gal gallon; qt quart; tsp teaspoon; tbsp;
    s sec second sekunde sekunden seconde segundo secondi сек 秒; ms millisecond; ns;
    min minute minuten minuto minuti мин минут минуты 分钟; h hr hour stunde stunden heure hora ore
    ч час часа часов 小时 时;
    day tag tage tagen jour día dia giorni день дня дней 天; week woche wochen semaine semana settimane 周;
    month monat monate mois mes meses mesi 个月; yr year jahr jahre jahren an año ano anni год года лет 年 岁;
    mph; kph kmph; rpm; fps; mpg; ppm; N newton 牛; J joule 焦; kJ; W watt 瓦; kW 千瓦; kWh; V volt 伏; A amp ampere;
    Ω ohm; K kelvin; Hz hertz; kHz; MHz; GHz; Pa pascal; kPa; atm; psi; torr; mmHg; eV; keV; MeV; mol mole; M; amu;
    cal calorie; kcal; erg; dyn dyne; hp; Btu; dB; AU au; ly; pc parsec; arcsec; arcmin; mag; gauss; tesla; coulomb;
    Å angstrom; C celsius 摄氏度; F fahrenheit; am; pm; rad radian; unit einheiten unité unidades unità;
    ° deg degree grad degré grado grau gradi градусов 度; % percent pct prozent pourcent porciento percento процентов;
    ¤ dollar usd dólar dólares dollari 美元; ¢ cent centime céntimo centavo; € euro eur евро 欧元; £ gbp;
    ¥ yen yuan rmb 元 块钱;
    ₹ rupee inr; ₽ ruble rouble rubel руб рубль рубля рублей; / per pro par por 每
"""
ALIASES = {name: names[0] for names in map(str.split, _UNITS.split(";")) for name in names}
MEASURES = set(ALIASES.values())
CURRENCIES = "¤€£¥₹₽"
# Inside \text{}, these are symbols too. Their case matters: mW is not MW, and Mb is not MB.
SYMBOL = re.compile(
    r"[fpnumcdkMGT]?(?:m|g|s|L|N|J|W|V|A|K|Hz|Pa|eV|mol|C|F|H|T|S|Wb|Wh|Ah|Nm|cal|pc|bar|rad|Sv|Gy|Bq|yr|Jy)"
    r"|[numμ]M|[kMGT]?(?:i?B|b|bit|bps)"
)
POWERS = {
    **dict.fromkeys(("square", "sq", "quadrat", "平方", "кв"), "2"),
    **dict.fromkeys(("cubic", "cu", "kubik", "立方"), "3"),
}
POWERS_AFTER = {
    **dict.fromkeys(("squared", "carré", "carrés", "cuadrado", "cuadrados", "quadrados", "quadrati"), "2"),
    **dict.fromkeys(("cubed", "cúbicos", "cubi"), "3"),
}
KINDS_OF_MEASURE = {"us", "fluid", "fl", "metric", "nautical", "light", "electron", "solar", "astronomical", "whole"}

# What is counted has a plural, and most plurals end in s. Chinese counts with classifiers.
PLURAL = re.compile(
    r"[a-zà-ÿ]{2,}(?<![siu])s|[a-z]*(?:people|men|children|fish)|sheep|deer|mice|geese|teeth|dice|oxen|cattle|cacti"
    r"|bacteria|nuclei|radii|fruit|candy|money|pence|total|each|apiece"
    r"|stück|personen|schüler|kinder|äpfel|mal|fois|persone|studenti|pezzi|volte|штук|человек|раза?"
)
CLASSIFIERS = "个只本条张人名位件辆棵种次台支头匹颗粒盒箱袋瓶杯页道题场间层块朵根枚份倍"
# These words change the value before them, or withdraw it, also where they look like a plural or follow a unit.
CHANGES_VALUE = re.compile(
    r"(?:hundred|thousand|[a-z]*illi(?:on|ard)\w*|mil(?:[ahl]\w*|es|i[ao]\w+)?(?<!miles)|myriad|dozen|gross|grand|score"
    r"|lakh|lac|crore|arab|[bmt]n|k|douzaine|docena|dúzia|dizaine|centaine|centena|ciento|tausend|hundert|dutzend"
    r"|half|halve|third|quarter|demi|tier|tercio|terço|cuarto|medio|\w+(?:ième|[éê]simo)|décimo"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|[a-z]+teen|[a-z]+tie)th)(?:th)?s?"
    r"|(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen)s?|(?:twen|thir|for|fif|six)ty"
    r"|or|and|not|no|nor|more|less|fewer|least|most|than|plus|minus|over|under|above|below|root|factorial|choose"
    r"|mod|modulo|if|unless|when|except|is|isn|are|was|has|wrong|false|incorrect|negative|power|divided|multiplied"
    r"|perhaps|sometimes|onwards|upwards|moins|menos|más|mais|mehr|weniger|pas|nicht"
    r"|.*(?:[半多余百千万亿十]|以[上下内]|左右|不).*"
)
