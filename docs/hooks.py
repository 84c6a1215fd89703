"""MkDocs hooks that let the pages read the same in the repository and on the site.

The README becomes the front page, and any other file that a page links to gets a page too.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

import afterwit

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
OUTSIDE = {
    "index.md": ROOT / "README.md",
    "changelog.md": ROOT / "CHANGELOG.md",
    "contributing.md": ROOT / "CONTRIBUTING.md",
}
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")


def source_of(uri):
    return OUTSIDE.get(uri, DOCS / uri)


def uri_of(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    named = (uri for uri, source in OUTSIDE.items() if source == path)
    return next(named, f"source/{path.relative_to(ROOT).as_posix()}.md")


def on_files(files, config):
    for uri, source in OUTSIDE.items():
        files.append(File.generated(config, uri, content=source.read_text(encoding="utf-8")))
    listed = set(re.findall(r"[\w/-]+\.md", str(config.nav)))
    if unlisted := sorted({page.src_uri for page in files.documentation_pages()} - listed):
        config.nav.append({"More": unlisted})
    linked = {
        (source_of(page.src_uri).parent / target).resolve()
        for page in files.documentation_pages()
        for target in LINK.findall(page.content_string)
    }
    for path in sorted(linked):
        if path.is_file() and (uri := uri_of(path)).startswith("source/"):
            text = f"````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````"
            page = f"# `{path.relative_to(ROOT)}`\n\n{text}"
            files.append(
                File.generated(config, uri, content=page, inclusion=InclusionLevel.NOT_IN_NAV)
            )


def on_page_markdown(markdown, page, **_):
    here = page.file.src_uri
    if here.startswith("source/"):
        return markdown

    def on_the_site(link):
        there = uri_of((source_of(here).parent / link[0]).resolve())
        return Path(os.path.relpath(there, Path(here).parent)).as_posix()

    functions_first = sorted(afterwit.__all__, key=lambda name: name[0].isupper())
    reference = "\n\n".join(f"::: afterwit.{name}" for name in functions_first)
    return LINK.sub(on_the_site, markdown).replace("<!-- API -->", reference)
