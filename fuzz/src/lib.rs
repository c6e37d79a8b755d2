//! The parts of the test suite that the fuzz targets use.

#[path = "../../tests/suite/generator/mod.rs"]
pub mod generator;
#[path = "../../tests/suite/support/mod.rs"]
pub mod support;
