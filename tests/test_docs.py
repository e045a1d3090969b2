import re

from bench import report


def test_the_figures_are_those_of_the_saved_results():
    for path, text in report.render(report.RESULTS).items():
        assert path.read_text("utf-8") == text, "run: python -m bench.report"


def test_links_lead_somewhere():
    for page in [*report.ROOT.glob("*.md"), *report.ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
