# @package mission
# A Freefly Astro (F45 motors) with the LR1 payload: a Sony ILX-LR1 and its 24 mm lens. It runs PX4 [2], and its ground
# station imports .plan files [4]. The flight times are Freefly's; this project has not flown it.
# Freefly's manual, https://github.com/freefly-systems/wiki-public-astro at commit 390d641:
# [1] other-user-manuals/specs-and-interfaces/performance.md; the flight times are read from its two charts
# [2] other-user-manuals/specs-and-interfaces/technical-specs.md
# [3] other-user-manuals/freefly-payloads/lr1-payload/technical-specs.md
# [4] pilots-operating-handbook/essential-software/auterion-mission-control/amc-plan/
# [5] pilots-operating-handbook/emergency-procedures.md
camera:
  pixels_across: 9504  # [3]
  pixels_along: 6336   # [3]
  diagonal_fov_deg: 83.7  # estimated from a 35.7 × 23.9 mm sensor behind 24 mm [3]
  interval_s: 2        # [4], when images are saved to the USB drive
flight:
  max_speed_mps: 15    # [1], in position mode
airframe:
  energy_budget_j: null  # the battery is the limit
  mass_kg: 6.448       # 5.478 with batteries and 0.97 of camera [1]
  climb_mps: 4         # [1], in a mission
  descent_mps: 3       # [1], likewise
  # The next three are estimated from three flights on a full battery [1]: 26.4 min in hover with this camera, and
  # 27.2 min at 7 m/s and 25.8 min at 15 m/s with a 1.5 kg payload. Powers scale with mass^1.5, and the rotors' speeds
  # with mass^0.5. The hover times with 1.5 and 2 kg were not used in the fit, and come out within 3%.
  blade_power_w: 314.8
  induced_power_w: 401.9
  drag_kg_per_m: 0.105
  tip_speed_mps: 80    # assumed: 2,860 rpm, of at most 3,500 [2]
  induced_velocity_mps: 5.37  # estimated by momentum theory, for four 21-inch propellers [2] at sea level
battery:
  capacity_wh: 315.4   # two of 7.3 Ah at 21.6 V [2]
  reserve_share: 0.2   # the default level of the low-battery warning [5]
  swap_s: 90           # assumed: on the ground, one battery after the other, without a restart
