"""Provider refs: `plugin/<id>/<rest>` belongs to a plugin, and anything else to the host."""

from .checks import check_type


def plugin_of(ref: str) -> str | None:
    """The id of the plugin that `ref` belongs to."""
    match ref.split("/", 2):
        case ["plugin", plugin_id, rest] if plugin_id and rest:
            return plugin_id
    return None


def plugin_ref(plugin_id: str, name: str) -> str:
    return f"plugin/{plugin_id}/{name}"


def check_plugin_id(plugin_id: str) -> None:
    check_type("plugin_id", plugin_id, str)
    if not plugin_id.strip() or "/" in plugin_id or not plugin_id.isprintable():
        raise ValueError("plugin_id must be printable, not blank and without '/'")
