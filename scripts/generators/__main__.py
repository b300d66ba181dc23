import sys

from scripts.generators import NAMES, ROOT, generate

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no generator named {name}. Choose from: {', '.join(NAMES)}")
    for path, text in generate(name).items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}")
