"""The style sheets of the pilot's page."""

from markupsafe import Markup

# The run's or plan's report shows the map too.
DRAWING_STYLE = Markup("""
.map, .scale { max-width: 52rem }
.map { display: block; width: 100%; outline: 1px solid #9aa5b1; break-inside: avoid; break-after: avoid }
.scale { font-size: 13px; margin: .2rem 0 .6rem }
.scale span { display: inline-block; box-sizing: border-box; height: 7px; border: solid; border-width: 0 1px 3px }
.map, .profile svg { font-size: 12px; text-anchor: middle }
.map text, .profile text { dominant-baseline: central }
.map text { stroke: white; stroke-width: 3px; paint-order: stroke; stroke-linejoin: round }
.map path, .profile path { vector-effect: non-scaling-stroke; stroke-linejoin: round }
.map .uav { font-weight: bold; stroke-width: 5px }
.map .elevation { fill: #7d6547; font-size: 10px }
.map .pad-label { fill: white; stroke: none; font-weight: bold }
.area { fill: currentColor; fill-opacity: .13; stroke: #6b7683; stroke-width: .6 }
.contour { fill: none; stroke: #b9a284; stroke-width: .7 }
.obstacle { fill: #59626e; fill-opacity: .75; stroke: #1c2430 }
.exclusion { fill: #d11a1a; fill-opacity: .22; stroke: #d11a1a; stroke-width: 2 }
.inclusion { fill: none; stroke: #126b2c; stroke-width: 2.5; stroke-dasharray: 10 3 2 3 }
.track { fill: none; stroke: currentColor; stroke-width: 1.8 }
.transit { fill: none; stroke: currentColor; stroke-width: .9; stroke-dasharray: 4 3 }
.server, .pad { stroke: white }
.rally { fill: #ffd400; stroke: #1c2430 }
.legend { font-size: 13px; display: flex; flex-wrap: wrap; gap: .1rem 1.1rem }
.legend svg { vertical-align: middle }
.profile { padding: .4rem 1.2rem 1.7rem 3.2rem }
.profile > svg { display: block; width: 100%; height: 9rem; overflow: visible }
.profile .track { stroke-width: 1.3 }
.grid { stroke: #dde2e8 }
.terrain { fill: #d9ccb8; stroke: #7d6547; stroke-width: .6 }
.floor { fill: none; stroke: #d11a1a; stroke-width: .8; stroke-dasharray: 4 3 }
""")

PAGE_STYLE = Markup("""
h2 { margin: 1.8rem 0 .6rem; break-after: avoid }
th, td { vertical-align: top }
.numbers { overflow-x: auto }
.numbers table { font-size: 13px; font-variant-numeric: tabular-nums }
.numbers :is(th, td) { padding-right: 1rem }
.numbers th { vertical-align: bottom }
.numbers td { white-space: nowrap }
.numbers .wrapped { white-space: normal }
.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr)); gap: 0 2rem }
.columns > * { min-width: 0; break-inside: avoid }
.settings { font-size: 13px }
.settings th { white-space: nowrap; padding-right: .8rem }
.settings td { overflow-wrap: anywhere; padding-right: 0 }
.alert { border: 2px solid #d11a1a; padding: .6rem 1rem; overflow-wrap: anywhere }
.caption { font-size: 13px; margin: 0 }
ul { padding-left: 1.2rem; margin: 0 }
tr, .together { break-inside: avoid }
@media (min-width: 56rem) { .pads { grid-template-columns: 2fr 3fr } }
@media print, (max-width: 56rem) {
  .numbers table { font-size: 11px }
  .numbers :is(th, td) { padding-right: .35rem }
}
@media print {
  body { margin: 0; font-size: 12px; print-color-adjust: exact }
  a { color: inherit; text-decoration: none }
  .map, .scale { max-width: 17cm }
  .numbers { overflow: visible }
}
""")
