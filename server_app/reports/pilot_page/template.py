"""The templates of the pilot's page, and of its section in a report."""

REPORT_SECTION_TEMPLATE = """
<style>{{ drawing_style }}</style>
{% if export.files %}
<h2>Flights</h2>
<p><a href="{{ page_name }}">The pilot's page</a> has the pads, the altitude profiles and each sortie.</p>
{% else %}
<h2>No mission files</h2>
<p>There are none, since {{ export.error_message }}. The map shows only the site.</p>
{% endif %}
{{ overview }}
"""

NO_FILES_TEMPLATE = """
<style>{{ drawing_style }}{{ page_style }}</style>
<p class="alert"><b>Do not fly this plan.</b> No mission files were written, since {{ export.error_message }}.</p>
<h2>The site</h2>
{{ overview }}
"""

PAGE_TEMPLATE = """
{% macro position_cells(position) %}
<td class="wrapped">{{ position.latitude_deg | format(".7f") }}, {{ position.longitude_deg | format(".7f") }}</td>
{% endmacro %}
{% macro offset_cells(position) %}
<td>{{ position.distance_m | format(",.1f") }} m</td>
<td>{% if position.distance_m >= 0.05 %}{{ position.bearing_deg | format("03") }}°{% endif %}</td>
{% endmacro %}
{% macro elevation_cell(position) %}
<td>{% if position.elevation_m is none %}unknown{% else %}{{ position.elevation_m | format(",.1f") }} m{% endif %}</td>
{% endmacro %}
<style>{{ drawing_style }}{{ page_style }}</style>
<p>UAVs: {{ uavs | length }}. Sorties: {{ sortie_count }}. Times are h:mm:ss from the mission's start, and the last
landing is at {{ format_duration(end_s) }}. The files are in {{ flights_directory }}/: <code>.plan</code> for
QGroundControl, <code>.waypoints</code> for Mission Planner. {{ audit_statement }}.</p>
{% if separate_uploads %}
<p>A <code>.waypoints</code> file holds no fence or rally point, so upload {{ separate_uploads | join(" and ") }}
with it.</p>
{% endif %}
{% if training_end_s %}
<p><b>Leave each UAV's computer and radio on after its last landing, until {{ format_duration(training_end_s) }}</b>,
or until the server has finished if that is later: training continues on the pad. The last sortie's battery powers them.
The plan counts no idle power, so monitor its charge.</p>
{% endif %}
{% for use in battery_use %}
{% if use.pad_battery_count %}
<p class="alert"><b>UAV {{ loop.index0 }} needs ground power or a fresh battery by
{{ format_duration(use.reserve_time_s | int) }}</b>, when its last sortie's battery reaches the reserve on the pad.
Keep its computer running during the change.</p>
{% endif %}
{% endfor %}
{% if aircraft_warning %}<p class="alert">{{ aircraft_warning }}.</p>{% endif %}
{{ overview }}

<div class="together"><h2>Pads</h2>
<p>Each UAV must take off from its own pad: its files give altitudes above that pad, and land there.</p>
<div class="columns pads"><div>{{ pad_close_up }}</div>
<div class="numbers"><table id="pads">
<tr><th></th><th>latitude, longitude</th><th>elevation</th><th>from server</th><th>true bearing</th></tr>
<tr><td>server</td>{{ position_cells(server) }}{{ elevation_cell(server) }}<td></td><td></td></tr>
{% for uav in uavs %}
<tr><td><span style="color: {{ get_uav_colour(loop.index0) }}">●</span> {{ loop.index0 }}</td>
{{ position_cells(uav.pad) }}{{ elevation_cell(uav.pad) }}{{ offset_cells(uav.pad) }}</tr>
{% endfor %}
{% for position in rally_points %}
<tr><td>R{{ loop.index }}</td>{{ position_cells(position) }}<td></td>{{ offset_cells(position) }}</tr>
{% endfor %}
</table></div></div></div>

<div class="columns">
<div><h2>Settings that bind</h2><table class="settings">
{% for label, value in settings.items() %}<tr><th>{{ label }}</th><td>{{ value }}</td></tr>{% endfor %}
</table></div>
<div><h2>Autopilot limits</h2>
<p>The times and the battery use assume these. With lower limits a sortie takes longer and can use its reserve.</p>
<div class="numbers"><table><tr><th></th><th>assumed</th><th>PX4</th><th>ArduCopter 4.7</th></tr>
{% for row in autopilot_limits %}<tr>{% for cell in row %}<td class="wrapped">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div></div>
</div>

<div class="columns">
<div><h2>Checked</h2><ul>
<li>The UAVs' paths keep the separation from pad to pad, so a late launch causes no conflict.</li>
<li>Every leg clears the holes, structures and fences on the map.</li>
<li>Every leg keeps between the floor and the ceiling{% if not has_terrain %}, if the ground is flat{% endif %}.</li>
<li>The images cover the fields with the overlaps above, and speeds are within the limits.</li>
<li>Each sortie lands on its pad above the reserve, by the power model.</li>
<li>Each file fits the item limit, and each <code>.plan</code> holds the fences and rally points.</li>
</ul></div>
<div><h2>Not checked</h2><ul>
<li>Wind, temperature and the age of the batteries.</li>
<li>Obstacles that no file names, such as trees, masts and power lines{% if not has_terrain %}, and the terrain
itself{% endif %}.</li>
<li>Failsafes: a return to launch or to a rally point leaves the checked paths.</li>
<li>Airspace rules, people and other aircraft.</li>
<li>PX4 and real flight: the flight times were compared only with ArduCopter's simulator.</li>
</ul></div>
</div>

{% for uav in uavs %}
<div class="together">
<h2><span style="color: {{ get_uav_colour(loop.index0) }}">●</span> UAV {{ loop.index0 }}
{%- if uav.node %}: {{ uav.node }}{% endif %}</h2>
<p>Scans {{ uav.plan.altitude_m | format(".1f") }} m above the terrain at {{ uav.plan.scan_speed_mps | format(".1f") }}
m/s{% if uav.plan.transit_altitude_m %}, and transits at {{ uav.plan.transit_altitude_m | format(".1f") }} m{% endif %}.
{% if battery_use %}
{% set use = battery_use[loop.index0] %}
Batteries: {{ use.sortie_count }}{% if use.pad_battery_count %} for its sorties, and {{ use.pad_battery_count }} more on
a pad without ground power{% endif %}.
{% endif %}
</p>
<p class="caption">Altitude above the pad along its longest sortie, number {{ uav.profile_sortie_number }}.
The terrain is brown and the floor dashed red.</p>
{{ uav.profile }}
</div>
<div class="numbers"><table class="sorties">
<thead><tr><th>file</th><th>launch</th><th>duration</th><th>battery used</th><th>battery left</th><th>items</th>
<th>highest above pad</th></tr></thead>
{% for sortie in uav.sorties %}
<tr><td>{{ sortie.name }}</td><td>{{ format_duration(sortie.launch_s) }}</td>
<td>{{ format_duration(sortie.duration_s) }}</td>
<td>{{ sortie.energy_wh | format(".1f") }} Wh</td><td>{{ sortie.remaining_fraction | format(".0%") }}</td>
<td>{{ sortie.item_count }}</td><td>{{ sortie.max_altitude_m | format(".0f") }} m</td></tr>
{% endfor %}
</table></div>
{% endfor %}
"""
