"""The colors of the page and its figures. They stay distinct with red-green color blindness."""

TEXT, MUTED, GRAY, GRID, SURFACE = "#1c2430", "#5b6675", "#b4bcc7", "#e6e9ee", "#ffffff"
BLUE, ORANGE, LIGHT_BLUE = "#0072b2", "#d55e00", "#8db4d2"

# The Okabe-Ito palette, with a lighter pink, and indigo in place of black.
CLASS_COLORS = (BLUE, "#e69f00", "#009e73", "#d98cb3", "#56b4e9", ORANGE, "#332288", "#f0e442")
CLASS_SYMBOLS = ("circle", "diamond")
MAX_CLASS_COUNT = len(CLASS_COLORS) * len(CLASS_SYMBOLS)

FRACTION_SCALE = [[0, SURFACE], [0.15, "#d3e6f3"], [0.6, "#4f9bc9"], [1, "#00507e"]]
NUMBER_SCALE = "Viridis"
FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'

# The replacement of each color in the dark theme.
DARK_COLORS = {
    TEXT: "#e8ecf2",
    MUTED: "#a3adbb",
    GRAY: "#6b7686",
    GRID: "#2d3541",
    SURFACE: "#1b212b",
    "#332288": "#9a86f0",
    "#d3e6f3": "#24455c",
    "#00507e": "#a9dbfa",
}


def get_class_marker(index: int) -> dict[str, str]:
    """Return the color and symbol of the class ``index``, which is below ``MAX_CLASS_COUNT``."""
    symbol, color = divmod(index, len(CLASS_COLORS))
    return {"color": CLASS_COLORS[color], "symbol": CLASS_SYMBOLS[symbol]}
