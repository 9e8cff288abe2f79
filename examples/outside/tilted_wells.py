"""A scenario that a suite names as tilted_wells:tilted_wells."""

from trajbench.simulators import Design, Process, Scenario, gradient_flow

tilted_wells = Scenario(
    Process(
        drift=gradient_flow(lambda x: (x[:, 0] ** 2 - 1) ** 2 + 0.2 * x[:, 0] + x[:, 1] ** 2),
        sigma=0.4,
        start=[0, 1],
        spread=0.1,
        duration=1.0,
        step=0.02,
        fates={"left": [-1, 0], "right": [1, 0]},
    ),
    design=Design(n_times=4, n_cells=60),
)
