"""The `.dist-info` folder of a project that has no wheel to take it from."""

from ortbundle.build.project.product import to_one_line
from ortbundle.build.project.project import Project
from ortbundle.env.contents import remove_addresses


def name_metadata_folder(project: Project) -> str:
    return f"{project.import_name}-{project.version}.dist-info"


def format_metadata(project: Project) -> dict[str, str]:
    """Return its files, by their names."""
    fields = {"Name": project.name, "Version": str(project.version), "Summary": project.description}
    stated = "Metadata-Version: 2.1\n"
    stated += "".join(f"{key}: {to_one_line(value)}\n" for key, value in fields.items())
    wheel = project.installed
    installed = wheel.read("METADATA") if wheel and wheel.version == fields["Version"] else ""
    entry_points = ""
    for group, rows in project.entry_points.items():
        entry_points += f"[{to_one_line(group)}]\n"
        for name, value in rows.items():
            entry_points += f"{to_one_line(name)} = {to_one_line(value)}\n"
    metadata = remove_addresses(installed.encode()).decode() or stated
    return {"METADATA": metadata, "entry_points.txt": entry_points}
