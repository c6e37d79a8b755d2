//! Reads an `HloModuleProto`.

use std::sync::Arc;

use prost::bytes::Bytes;
use rustc_hash::FxHashMap;

use super::literal::decode_shape;
use super::messages::*;
use super::read_op::{expansion, operation};
use super::{decode, size, sizes};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::assemble::{Phase, StackFrames, set_entry_layouts, started_result_shape};
use crate::hlo::{
    Alias, Computation, ComputationId, HloModule, Instruction, InstructionId, Metadata, Op,
    Operands, Origin, verify_whole,
};

pub(super) const MAY_ALIAS: u32 = 1;
pub(super) const MUST_ALIAS: u32 = 2;

pub(super) fn module(bytes: Bytes) -> Result<HloModule> {
    let proto: ModuleProto = decode(bytes)?;
    let tables = proto.stack_frame_index.unwrap_or_default();
    let mut reader = Reader {
        finished: Vec::new(),
        computations: FxHashMap::default(),
        payloads: proto.payloads,
        stack_frames: StackFrames {
            file_names: tables.file_names.iter().map(|name| text(name).into()).collect(),
            locations: tables
                .file_locations
                .iter()
                .map(|l| (l.file_name_id as usize, l.line))
                .collect(),
            frames: tables
                .stack_frames
                .iter()
                .map(|frame| frame.file_location_id as usize)
                .collect(),
        },
    };
    for bytes in proto.computations {
        let computation: ComputationProto = decode(bytes)?;
        let finished = reader.computation(&computation)?;
        let id = reader.add(finished);
        ensure!(
            reader.computations.insert(computation.id, id).is_none(),
            "two computations have one id"
        );
    }
    let Some(&entry) = reader.computations.get(&proto.entry_computation_id) else {
        bail!("this is not an HloModuleProto with an entry computation");
    };
    let mut module = HloModule::new(proto.name, reader.finished, entry);
    module.aliases = (proto.input_output_alias.iter().flat_map(|aliases| &aliases.entries))
        .map(|alias| Alias {
            output: sizes(&alias.output_index),
            parameter: size(alias.number),
            parameter_index: sizes(&alias.input_index),
            must_alias: alias.kind == MUST_ALIAS,
        })
        .collect();
    module.buffer_donors = (proto.buffer_donor.iter().flat_map(|donors| &donors.entries))
        .map(|donor| (size(donor.number), sizes(&donor.index)))
        .collect();
    verify_whole(&module).map_err(|fault| fault.into_error(&module))?;
    if let Some(ProgramShapeProto { parameters, result: Some(result), .. }) =
        proto.host_program_shape
    {
        let parameters = parameters.iter().map(decode_shape).collect::<Result<Vec<_>>>()?;
        set_entry_layouts(&mut module[entry], &parameters, &decode_shape(&result)?)?;
    }
    Ok(module)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A computation comes after those that it calls, and an instruction after its operands.
struct Reader {
    finished: Vec<Computation>,
    computations: FxHashMap<u64, ComputationId>,
    payloads: Vec<Bytes>,
    stack_frames: StackFrames,
}

/// Keyed by the low half of an id. The high half, where present, is the computation's id.
type Bindings = FxHashMap<u32, (InstructionId, Phase)>;

fn lookup(bindings: &Bindings, id: u64, user: Phase) -> Result<InstructionId> {
    match bindings.get(&(id as u32)) {
        Some(&(id, phase)) => user.check_operand(phase).map(|()| id),
        None => bail!("no instruction with id {id} comes before its use"),
    }
}

impl Reader {
    fn add(&mut self, computation: Computation) -> ComputationId {
        self.finished.push(computation);
        ComputationId::new(self.finished.len() - 1)
    }

    fn computation(&mut self, proto: &ComputationProto) -> Result<Computation> {
        let (mut instructions, mut bindings) = (Vec::new(), Bindings::default());
        for bytes in &proto.instructions {
            let instruction: InstructionProto = decode(bytes.clone())?;
            let (name, key) = (instruction.name.clone(), instruction.id as u32);
            let binding = (self.instruction(instruction, &bindings, &mut instructions))
                .map_err(|error| error.context(format_args!("`{name}` in `{}`", proto.name)))?;
            ensure!(bindings.insert(key, binding).is_none(), "`{name}` repeats an id");
        }
        let root = lookup(&bindings, proto.root_id, Phase::Whole)?;
        Ok(Computation::new(proto.name.as_str().into(), instructions, root))
    }

    fn instruction(
        &mut self,
        mut proto: InstructionProto,
        bindings: &Bindings,
        instructions: &mut Vec<Instruction>,
    ) -> Result<(InstructionId, Phase)> {
        let full_opcode = std::mem::take(&mut proto.opcode);
        let (opcode, phase) = Phase::of(&full_opcode);
        let operands = proto.operand_ids.iter().map(|&id| lookup(bindings, id, phase));
        let operands = operands.collect::<Result<Operands>>()?;
        if matches!(phase, Phase::Update | Phase::Done) {
            ensure!(operands.len() == 1, "expected one operand");
            return Ok((operands[0], phase));
        }
        let mut shape = decode_shape(&proto.shape.take().unwrap_or_default())?;
        if phase == Phase::Start {
            shape = started_result_shape(opcode, &shape)?;
        }
        let callees = proto.called_computation_ids.iter().map(|id| {
            let missing =
                || Error::invalid_argument(format!("no computation {id} comes before its use"));
            self.computations.get(id).copied().ok_or_else(missing)
        });
        let callees = callees.collect::<Result<_>>()?;
        if let Some(Payload { value, id }) = proto.backend_config_payload.take() {
            proto.backend_config =
                id.and_then(|id| self.payloads.get(size(id)).cloned()).unwrap_or(value);
        }
        let metadata = proto.metadata.take().and_then(|metadata| self.metadata(&metadata));
        let origin = Arc::new(Origin { name: proto.name.as_str().into(), metadata });
        let mut shapes = operands.iter().map(|id| &instructions[id.index()].shape);
        let op = match expansion(opcode, &mut proto)? {
            Some(expansion) => {
                let computation =
                    expansion.computation(opcode, &Vec::from_iter(shapes), Some(&shape))?;
                Op::Call { computation: self.add(computation) }
            }
            None => operation(opcode, proto, callees, shapes.next())?,
        };
        instructions.push(Instruction { op, operands, shape, origin });
        Ok((InstructionId::new(instructions.len() - 1), phase))
    }

    fn metadata(&self, proto: &OpMetadata) -> Option<Box<Metadata>> {
        let stated = || {
            (!proto.source_file.is_empty())
                .then(|| (text(&proto.source_file).into(), proto.source_line))
        };
        let (source_file, line) =
            self.stack_frames.resolve(proto.stack_frame_id as usize).or_else(stated).unzip();
        let (op_type, op_name) = (text(&proto.op_type), text(&proto.op_name));
        let metadata = Metadata { op_type, op_name, source_file, source_line: line.unwrap_or(0) };
        (metadata != Metadata::default()).then(|| Box::new(metadata))
    }
}
