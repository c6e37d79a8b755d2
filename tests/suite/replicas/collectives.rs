//! What each collective computes.

use super::*;

const FOUR: &str = ", replica_count=4";
const GRID: &str = ", replica_count=2, num_partitions=2";

/// Runs `body` on an `x` of `dims`, and gives each device's results as one row.
fn results(header: &str, dims: &[usize], inputs: &[Vec<i32>], body: &str) -> Vec<Vec<i32>> {
    let entry = format!("ENTRY main {{ x = s32{dims:?} parameter(0)\n{body} }}");
    let arguments: Vec<_> = inputs.iter().map(|input| array(dims, input)).collect();
    let rows = options().map(|options| {
        let runner = HloRunner::new(options);
        let outputs = run(&runner, module(header, &entry), &arguments, &ReplicatedOptions::new());
        let row = |output: DeviceOutput| {
            output
                .result
                .leaves()
                .iter()
                .flat_map(|leaf| leaf.as_slice::<i32>().unwrap())
                .copied()
                .collect()
        };
        outputs.unwrap().into_iter().map(row).collect::<Vec<Vec<_>>>()
    });
    let rows: Vec<_> = rows.collect();
    assert!(rows.iter().all(|other| *other == rows[0]), "the back ends differ on {body}");
    rows[0].clone()
}

/// Device `d` has the scalar `d + 1`, and makes a scalar.
fn scalars(header: &str, operation: &str) -> Vec<i32> {
    let inputs = [1, 2, 3, 4].map(|x| vec![x]);
    results(header, &[], &inputs, &format!("ROOT y = s32[] {operation}")).concat()
}

/// Device `d` has the matrix `[[1, 2], [3, 4]] + 10 d`.
fn matrices(header: &str, body: &str) -> Vec<Vec<i32>> {
    results(header, &[2, 2], &[0, 10, 20, 30].map(|base| (1..5).map(|x| base + x).collect()), body)
}

#[test]
fn a_reduction_follows_the_order_of_its_group() {
    for (header, attributes, expected) in [
        (FOUR, "replica_groups={}", [1234; 4]),
        (FOUR, "replica_groups={{3,0},{1,2}}", [41, 23, 23, 41]),
        (FOUR, "replica_groups={{2},{3,0,1}}", [412, 412, 3, 412]),
        (FOUR, "replica_groups=[2,2]<=[2,2]T(1,0)", [13, 24, 13, 24]),
        (GRID, "replica_groups={{1,0}}", [31, 42, 31, 42]),
        (GRID, "replica_groups={{1,0}}, channel_id=1", [3412; 4]),
        (
            GRID,
            "replica_groups={{0},{3,2,1}}, channel_id=1, use_global_device_ids=true",
            [1, 432, 432, 432],
        ),
    ] {
        assert_eq!(
            scalars(header, &format!("all-reduce(x), {attributes}, to_apply=digits")),
            expected
        );
    }
}

#[test]
fn a_large_reduction_is_split_among_the_devices_in_the_same_order() {
    let inputs: Vec<Vec<_>> = (0..4).map(|d| (0..10_001).map(|i| (i + d) % 10).collect()).collect();
    let expected: Vec<_> =
        (0..10_001).map(|i| (0..4).fold(0, |total, d| total * 10 + inputs[d][i])).collect();
    for (header, channel) in [(FOUR, ""), (GRID, ", channel_id=1")] {
        let body = format!(
            "ROOT y = s32[73,137] all-reduce(x), replica_groups={{}}{channel}, to_apply=digits"
        );
        assert!(results(header, &[73, 137], &inputs, &body).iter().all(|row| *row == expected));
    }
}

#[test]
fn devices_that_nothing_is_sent_to_get_zeros() {
    let permute = "collective-permute(x), source_target_pairs=";
    assert_eq!(scalars(FOUR, &format!("{permute}{{{{0,2}},{{2,1}},{{3,3}}}}")), [0, 3, 1, 4]);
    assert_eq!(scalars(GRID, &format!("{permute}{{{{1,0}}}}")), [3, 4, 0, 0]);
    assert_eq!(scalars(GRID, &format!("{permute}{{{{1,0}}}}, channel_id=1")), [2, 0, 4, 0]);
    assert_eq!(scalars(FOUR, "collective-broadcast(x), replica_groups={{2,0,3}}"), [3, 0, 3, 3]);
}

#[test]
fn blocks_are_cut_and_joined_along_any_dimension() {
    let pairs = "replica_groups={{1,0},{2,3}}";
    let first_two = |body: String| matrices(FOUR, &body)[..2].to_vec();
    assert_eq!(
        first_two(format!("ROOT y = s32[2,4] all-gather(x), {pairs}, dimensions={{1}}")),
        [[11, 12, 1, 2, 13, 14, 3, 4]; 2]
    );
    assert_eq!(
        first_two(format!(
            "ROOT y = s32[2,1] reduce-scatter(x), {pairs}, dimensions={{1}}, to_apply=digits"
        )),
        [[122, 144], [111, 133]]
    );
    assert_eq!(
        first_two(format!("ROOT y = s32[2,2] all-to-all(x), {pairs}, dimensions={{1}}")),
        [[12, 2, 14, 4], [11, 1, 13, 3]]
    );
    assert_eq!(
        first_two(format!(
            "z = s32[2,2] negate(x)  ROOT y = (s32[2,2], s32[2,2]) all-to-all(x, z), {pairs}"
        )),
        [[-11, -12, -13, -14, -1, -2, -3, -4], [11, 12, 13, 14, 1, 2, 3, 4]]
    );
}

#[test]
fn several_operands_empty_arrays_and_started_collectives_work() {
    let body = "
      none = s32[0,2] slice(x), slice={[0:0], [0:2]}
      start = (s32[2,2], s32[0,2]) all-reduce-start(x, none), replica_groups={{0,1},{2,3}}, to_apply=digits
      ROOT y = (s32[2,2], s32[0,2]) all-reduce-done(start)";
    assert_eq!(matrices(FOUR, body)[1], [21, 32, 43, 54]);
    let body = "
      start = (s32[2,2], s32[2,2]) collective-permute-start(x), source_target_pairs={{0,1}}
      ROOT y = s32[2,2] collective-permute-done(start)";
    assert_eq!(matrices(FOUR, body)[..2], [[0; 4], [1, 2, 3, 4]]);
    let body = "
      start = (s32[2,2], s32[4,2]) all-gather-start(x), replica_groups={{0,1},{2,3}}, dimensions={0}
      ROOT y = s32[4,2] all-gather-done(start)";
    assert_eq!(matrices(FOUR, body)[0], [1, 2, 3, 4, 11, 12, 13, 14]);
}

#[test]
fn each_device_knows_its_ids() {
    let body = "
      replica = u32[] replica-id()  partition = u32[] partition-id()
      r = s32[] convert(replica)  p = s32[] convert(partition)
      ROOT ids = (s32[], s32[]) tuple(r, p)";
    assert_eq!(matrices(GRID, body), [[0, 0], [0, 1], [1, 0], [1, 1]]);
}

#[test]
fn groups_that_do_not_fit_are_refused_when_compiling() {
    for (operation, cause) in [
        ("s32[2] all-reduce(x), replica_groups={{0,1},{2,4}}, to_apply=digits", "no replica 4"),
        (
            "s32[2] all-reduce(x), replica_groups={{0,1,2}}, to_apply=digits",
            "device 3 is in no group",
        ),
        ("s32[4] all-gather(x), replica_groups={}, dimensions={0}", "groups of 4 cannot"),
        ("s32[2] all-to-all(x), replica_groups={}, dimensions={0}", "groups of 4 cannot"),
    ] {
        let entry = format!("ENTRY main {{ x = s32[2] parameter(0)  ROOT y = {operation} }}");
        for options in options() {
            assert_fails(hlojit::compile(module(FOUR, &entry), &options), cause);
        }
    }
}

#[test]
fn only_the_root_gets_a_reduction() {
    for (header, attributes, expected) in [
        (FOUR, "replica_groups={}", [1234, 0, 0, 0]),
        (FOUR, "replica_groups={{2},{3,0}}", [0, 0, 3, 41]),
        (GRID, "replica_groups={{1,0}}, channel_id=1", [0, 21, 0, 43]),
        (
            GRID,
            "replica_groups={{2,1,0}}, channel_id=1, use_global_device_ids=true",
            [0, 0, 321, 0],
        ),
    ] {
        let operation = format!("collective-reduce(x), {attributes}, to_apply=digits");
        assert_eq!(scalars(header, &operation), expected, "{attributes}");
    }
}

#[test]
fn a_root_may_be_data() {
    for (root, broadcast, reduced) in
        [(1, [1, 0, 1, 1], [314, 0, 0, 0]), (2, [4, 0, 4, 4], [0, 0, 0, 314]), (3, [0; 4], [0; 4])]
    {
        let rooted = |opcode: &str, rest: &str| {
            let operands = format!("x, s32[1] constant({{{root}}})");
            let attributes = "replica_groups={{2,0,3}}, has_dynamic_root=true";
            scalars(FOUR, &format!("{opcode}({operands}), {attributes}{rest}"))
        };
        assert_eq!(rooted("collective-broadcast", ""), broadcast);
        assert_eq!(rooted("collective-reduce", ", to_apply=digits"), reduced);
    }
}
