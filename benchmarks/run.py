"""Time aerosolcast beside its first release and other tools, and print Markdown rows.

    python benchmarks/run.py --scratch /tmp/bench [OPTION...] [SECTION...]

Run it on an otherwise idle machine, with bytecode compiled as pip leaves it.
docs/performance.md explains how to get the environments and the data that the options name.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import operational
import paper_size
import survey
from timing import Runner

SECTIONS = operational.SECTIONS | paper_size.SECTIONS | survey.SECTIONS

_PATH_OPTIONS = {
    "--release": "the Python of an environment with version 0.1.0",
    "--rivals": "the Python of an environment with pysteps and statsforecast",
    "--merra2": "a directory of monthly MERRA-2 files",
    "--cams": "CAMS's global aod550, 2026-06-09 to 07-31",
    "--network": "daily aod550(site, time) at many stations in 2021",
    "--long-site": "daily aod550(site, time), whose first site has years before 2017",
}


def to_absolute_path(text):
    """Return an absolute path with symbolic links intact: a virtual environment's Python is one."""
    return Path(text).absolute()


def build_argument_parser():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:12}{section.run.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", help="any of those below; by default all")
    parser.add_argument(
        "--scratch",
        type=to_absolute_path,
        required=True,
        help="the directory that caches the inputs; needs 20 GB free",
    )
    for flag, help_text in _PATH_OPTIONS.items():
        parser.add_argument(flag, type=to_absolute_path, help=help_text)
    parser.add_argument(
        "--sizes",
        type=lambda text: text.split(","),
        default="small,large,long",
        help="the cubes for the sections commands, methods and studies",
    )
    parser.add_argument(
        "--repeats", type=int, default=3, help="report the fastest of this many runs of a short job"
    )
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs, on tiny inputs"
    )
    return parser


def parse_arguments():
    """Return the names of the selected sections, and a `Runner` with the other options."""
    parser = build_argument_parser()
    options = vars(parser.parse_args())
    section_names = options.pop("sections") or list(SECTIONS)
    unknown_sections = set(section_names) - set(SECTIONS)
    unknown_sizes = set(options["sizes"]) - set(survey.CUBE_SHAPES)
    if unknown_names := unknown_sections or unknown_sizes:
        parser.error(f"unknown: {', '.join(sorted(unknown_names))}")
    return section_names, Runner(**options)


def main():
    section_names, runner = parse_arguments()
    failed_sections = []
    for name in section_names:
        section = SECTIONS[name]
        start_time = time.perf_counter()
        print(f"\n{name}: {section.run.__doc__}", flush=True)
        missing_flags = [
            "--" + option.replace("_", "-")
            for option in section.required_options
            if not getattr(runner, option)
        ]
        if missing_flags:
            print("Skipped: it needs", *missing_flags)
            continue
        runner.clear_outputs()
        try:
            section.run(runner)
        except subprocess.CalledProcessError as error:
            print(error, error.stderr, sep="\n", flush=True)
            failed_sections.append(name)
        print(f"The section took {time.perf_counter() - start_time:.0f} s.", flush=True)
    if failed_sections:
        sys.exit(f"Failed: {', '.join(failed_sections)}")


if __name__ == "__main__":
    main()
