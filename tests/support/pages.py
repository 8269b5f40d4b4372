"""The text of a report and the code of a page of the manual are read here."""

import re
from html import unescape

from tests.support import ROOT


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def words(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())
