"""For MkDocs. A link that leaves docs/ works in the repository but not in the site, so there it names its file."""

import re


def on_page_markdown(markdown, **_):
    def name(link):
        text, path = link.groups()
        return f"`{path}`" if text.strip("`") in path else f"{text} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\(\.\./([^)#]+)[^)]*\)", name, markdown)
