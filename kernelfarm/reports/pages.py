"""The HTML templates, and their Content-Security-Policy."""

import base64
import functools
import hashlib
from collections.abc import Mapping

import jinja2
from markupsafe import Markup

from kernelfarm.model import wording
from kernelfarm.model.result import run_of_job
from kernelfarm.reports.text import abridged, one_line, printable, zoned_moment
from kernelfarm.version import __version__


class Pages:
    """A page's style and script are inline, and its policy allows only those two, by their digests."""

    def __init__(self, *packages: str, styles: tuple[str, ...] = (), script: str | None = None) -> None:
        loader = jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (*packages, "kernelfarm.reports")])
        self.environment = environment = jinja2.Environment(
            loader=loader,
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=_shown,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        style = "".join(loader.get_source(environment, name)[0] for name in ("report.css", *styles))
        code = loader.get_source(environment, script)[0] if script else ""
        rules = ["default-src 'none'", f"style-src {_digest(style)}", "img-src data:", "base-uri 'none'"]
        served = [f"script-src {_digest(code)}", "connect-src 'self'", "form-action 'self'"]
        self.policy = "; ".join(rules + (served if code else ["form-action 'none'"]))
        environment.globals.update(style=Markup(style), script=Markup(code), policy=self.policy, version=__version__)
        environment.globals.update(duration=wording.duration)
        environment.filters.update(
            abridged=abridged,
            change=wording.change,
            counted=wording.count,
            digits=wording.three_digits,
            duration=wording.duration,
            grouped="{:,}".format,
            line=one_line,
            moment=zoned_moment,
            revision=wording.revision,
            run_of_job=run_of_job,
            sentence=lambda text: text[:1].upper() + text[1:],
            share="{:.0%}".format,
        )

    def compile_all(self) -> None:
        for name in self.environment.list_templates(["html"]):
            self.environment.get_template(name)

    def render(self, template: str, values: Mapping[str, object]) -> str:
        return self.environment.get_template(template).render(values) + "\n"


@functools.cache
def own_pages() -> Pages:
    return Pages()


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
