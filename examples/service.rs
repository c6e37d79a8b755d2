//! A service that compiles a group of protos, and keeps values on its devices behind handles.

use hlojit::{ArrayLiteral, Backend, HloModule, HloModuleConfig, Service};

const POWERS: &str = "HloModule powers
ENTRY main {
  x = s32[3] parameter(0)
  square = s32[3] multiply(x, x)
  ROOT both = (s32[3], s32[3]) tuple(square, s32[3] multiply(square, x))
}";

const DIFFERENCE: &str = "HloModule difference
ENTRY main { ROOT d = s32[3] subtract(s32[3] parameter(0), s32[3] parameter(1)) }";

fn main() -> hlojit::Result<()> {
    let service = Service::new(Backend::default());
    let (backend, tracker) = (service.backend(), service.allocation_tracker());

    // A client would send these bytes.
    let protos = [HloModule::parse(POWERS)?.to_proto(), HloModule::parse(DIFFERENCE)?.to_proto()];
    let configs = [HloModuleConfig::new(), HloModuleConfig::new()];
    let executors = [[backend.device(0)?.clone()], [backend.device(0)?.clone()]];
    let built =
        service.build_executables(&protos, &configs, &executors, backend.memory_allocator())?;

    let x = service.transfer_to_server(&ArrayLiteral::from_slice(&[3], &[2, 3, 4])?.into())?;
    let both = service.execute(&*built[0].executable, &[x])?;
    let powers = tracker.deconstruct_tuple(both)?;
    tracker.unregister(both)?;
    let difference = service.execute(&*built[1].executable, &[powers[1], powers[0]])?;

    let result = service.transfer_to_client(difference)?;
    println!("x^3 - x^2 = {}", result.leaves()[0]);
    assert_eq!(result.leaves()[0].as_slice::<i32>()?, [4, 18, 48]);
    Ok(())
}
