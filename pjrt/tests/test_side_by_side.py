"""hlojit under its own name, beside JAX's CPU back end."""

import pytest
from processes import python


def test_installing_changes_nothing_until_it_is_chosen() -> None:
    done = python("""
        from jax.extend import xla
        seen = []
        xla.register_hlo_module_transformation(seen.append, name="watch")
        print(jnp.ones(1).device.device_kind, bool(seen), xla.clear_hlo_module_transformation("watch"))
        print(jax.default_backend(), jax.devices("hlojit"))
    """)
    assert (done.stdout, done.stderr) == ("cpu True True\ncpu [HlojitDevice(id=0)]\n", "")


def test_an_untested_jax_or_a_wrong_option_troubles_only_those_who_choose_hlojit() -> None:
    program = "jax.__version__ = '0.99.0'; print(jnp.ones(1))"
    wrong = {"JAX_PJRT_CLIENT_CREATE_OPTIONS": "strict:perhaps"}
    done = python(program, **wrong)
    assert (done.stdout, done.stderr) == ("[1.]\n", "")
    with pytest.raises(AssertionError, match="(?s)0.12.2, not with 0.99.0.*the option `strict`"):
        python(program, JAX_PLATFORMS="hlojit", **wrong)


def test_programs_run_on_either_and_agree() -> None:
    python(
        """
        from jax.experimental import io_callback
        ours, theirs = jax.devices("hlojit")[0], jax.devices("cpu")[0]
        assert (ours.platform, str(ours), jax.devices()) == ("hlojit", "hlojit:0", [theirs])

        def program(x):
            bits = [jax.random.bits(jax.random.key(3, impl=i), 4) for i in ("threefry2x32", "rbg")]
            doubled = io_callback(lambda v: 2 * v, x, x, ordered=True)
            moved = jax.pure_callback(lambda v: v + 1, x, doubled)
            return bits, jnp.linalg.inv(moved), jnp.convolve(x[0] * 1j, x[1])

        x = jax.device_put(np.eye(2, dtype=np.float32), ours)
        result = jax.jit(program)(x)
        assert result[1].device == ours and "scipy.linalg" not in sys.modules
        expected = jax.jit(program)(jax.device_put(x, theirs))
        assert expected[1].device == theirs
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), result, expected)

        assert jax.device_put(expected[1], ours).device == ours
        jax.jit(jnp.negative, donate_argnums=0)(x)
        assert x.is_deleted()

        lowered = jax.jit(jnp.negative).trace(1.0).lower(lowering_platforms=("cpu",))
        assert lowered.compiler_ir().context.is_registered_operation("arith.addf")
        """,
        JAX_PLATFORMS="cpu,hlojit",
    )


def test_the_setting_alone_makes_it_the_default_under_its_own_name() -> None:
    done = python("""
        jax.config.update("jax_platforms", "hlojit")
        jax.jit(lambda x: jax.debug.print("{}", x))(7)
        print(jax.default_backend())
    """)
    assert done.stdout == "7\nhlojit\n"
