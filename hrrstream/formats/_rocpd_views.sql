-- The documented views of rocpd schema 3. Row ids are unique only within a guid.

create view code_objects as
select c.id, c.guid, c.nid, p.pid, a.absolute_index as agent_abs_index, c.uri, c.load_base,
    c.load_size, c.load_delta, c.storage_type as storage_type_str,
    json_extract(c.extdata, '$.size') as code_object_size,
    json_extract(c.extdata, '$.storage_type') as storage_type,
    json_extract(c.extdata, '$.memory_base') as memory_base,
    json_extract(c.extdata, '$.memory_size') as memory_size
from rocpd_info_code_object c
join rocpd_info_process p on (p.id, p.guid) = (c.pid, c.guid)
left join rocpd_info_agent a on (a.id, a.guid) = (c.agent_id, c.guid);

create view kernel_symbols as
select s.id, s.guid, s.nid, p.pid, s.code_object_id, s.kernel_name, s.display_name,
    s.kernel_object, s.kernarg_segment_size, s.kernarg_segment_alignment, s.group_segment_size,
    s.private_segment_size, s.sgpr_count, s.arch_vgpr_count, s.accum_vgpr_count,
    null as kernel_symbol_size, s.id as kernel_id, null as kernel_code_entry_byte_offset,
    s.display_name as formatted_kernel_name, s.display_name as demangled_kernel_name,
    s.display_name as truncated_kernel_name, null as kernel_address
from rocpd_info_kernel_symbol s
join rocpd_info_process p on (p.id, p.guid) = (s.pid, s.guid);

create view processes as
select n.id as nid, n.machine_id, n.system_name, n.hostname, n."release" as system_release,
    n.version as system_version, p.guid, p.ppid, p.pid, p.init, p.start, p."end", p.fini, p.command
from rocpd_info_process p
join rocpd_info_node n on (n.id, n.guid) = (p.nid, p.guid);

create view threads as
select n.id as nid, n.machine_id, n.system_name, n.hostname, n."release" as system_release,
    n.version as system_version, p.guid, p.ppid, p.pid, t.tid, t.start, t."end", t.name
from rocpd_info_thread t
join rocpd_info_process p on (p.id, p.guid) = (t.pid, t.guid)
join rocpd_info_node n on (n.id, n.guid) = (t.nid, t.guid);

create view regions as
select r.id, r.guid, c.string as category, s.string as name, r.nid, p.pid, t.tid, r.start, r."end",
    r."end" - r.start as duration, r.event_id, e.stack_id, e.parent_stack_id,
    e.correlation_id as corr_id, e.extdata, e.call_stack, e.line_info
from rocpd_region r
join rocpd_event e on (e.id, e.guid) = (r.event_id, r.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
join rocpd_string s on (s.id, s.guid) = (r.name_id, r.guid)
join rocpd_info_process p on (p.id, p.guid) = (r.pid, r.guid)
join rocpd_info_thread t on (t.id, t.guid) = (r.tid, r.guid);

create view region_args as
select r.id, r.guid, r.nid, p.pid, a.type, a.name, a.value
from rocpd_region r
join rocpd_arg a on (a.event_id, a.guid) = (r.event_id, r.guid)
join rocpd_info_process p on (p.id, p.guid) = (r.pid, r.guid);

create view samples as
select m.id, m.guid, c.string as category, s.string as name, k.nid, p.pid, t.tid, m.timestamp,
    m.event_id, e.stack_id, e.parent_stack_id, e.correlation_id as corr_id, e.extdata,
    e.call_stack, e.line_info
from rocpd_sample m
join rocpd_track k on (k.id, k.guid) = (m.track_id, m.guid)
join rocpd_event e on (e.id, e.guid) = (m.event_id, m.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
join rocpd_string s on (s.id, s.guid) = (k.name_id, k.guid)
join rocpd_info_process p on (p.id, p.guid) = (k.pid, k.guid)
join rocpd_info_thread t on (t.id, t.guid) = (k.tid, k.guid);

create view sample_regions as
select id, guid, category, name, nid, pid, tid, timestamp as start, timestamp as "END",
    0 as duration, event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
from samples;

create view regions_and_samples as select * from regions union all select * from sample_regions;

create view kernels as
select k.id, k.guid, t.tid, c.string as category, r.string as region, s.display_name as name,
    k.nid, p.pid, a.absolute_index as agent_abs_index, a.logical_index as agent_log_index,
    a.type_index as agent_type_index, a.type as agent_type, s.code_object_id, k.kernel_id,
    k.dispatch_id, k.stream_id, k.queue_id, q.name as queue, m.name as stream, k.start, k."end",
    k."end" - k.start as duration, k.grid_size_x as grid_x, k.grid_size_y as grid_y,
    k.grid_size_z as grid_z, k.workgroup_size_x as workgroup_x, k.workgroup_size_y as workgroup_y,
    k.workgroup_size_z as workgroup_z, k.group_segment_size as lds_size,
    k.private_segment_size as scratch_size, s.arch_vgpr_count as vgpr_count, s.accum_vgpr_count,
    s.sgpr_count, s.group_segment_size as static_lds_size,
    s.private_segment_size as static_scratch_size, e.stack_id, e.parent_stack_id,
    e.correlation_id as corr_id
from rocpd_kernel_dispatch k
join rocpd_event e on (e.id, e.guid) = (k.event_id, k.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
join rocpd_string r on (r.id, r.guid) = (k.region_name_id, k.guid)
join rocpd_info_kernel_symbol s on (s.id, s.guid) = (k.kernel_id, k.guid)
join rocpd_info_agent a on (a.id, a.guid) = (k.agent_id, k.guid)
join rocpd_info_queue q on (q.id, q.guid) = (k.queue_id, k.guid)
join rocpd_info_stream m on (m.id, m.guid) = (k.stream_id, k.guid)
join rocpd_info_process p on (p.id, p.guid) = (k.pid, k.guid)
join rocpd_info_thread t on (t.id, t.guid) = (k.tid, k.guid);

create view pmc_info as
select i.id, i.guid, i.nid, p.pid, a.absolute_index as agent_abs_index, i.is_constant,
    i.is_derived, i.name, i.description, i.block, i.expression
from rocpd_info_pmc i
join rocpd_info_process p on (p.id, p.guid) = (i.pid, i.guid)
left join rocpd_info_agent a on (a.id, a.guid) = (i.agent_id, i.guid);

-- A reading belongs to a kernel or to a sample.
create view pmc_events as
select v.id, v.guid, v.pmc_id, v.event_id, c.string as category,
    coalesce(s.display_name, i.name) as name, i.nid, p.pid, k.dispatch_id,
    coalesce(k.start, m.timestamp) as start, coalesce(k."end", m.timestamp) as "end",
    coalesce(k."end" - k.start, 0) as duration, i.name as counter_name, v.value as counter_value
from rocpd_pmc_event v
join rocpd_info_pmc i on (i.id, i.guid) = (v.pmc_id, v.guid)
join rocpd_info_process p on (p.id, p.guid) = (i.pid, i.guid)
join rocpd_event e on (e.id, e.guid) = (v.event_id, v.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
left join rocpd_sample m on (m.event_id, m.guid) = (v.event_id, v.guid)
left join rocpd_kernel_dispatch k on (k.event_id, k.guid) = (v.event_id, v.guid)
left join rocpd_info_kernel_symbol s on (s.id, s.guid) = (k.kernel_id, k.guid);

create view events_args as
select e.id as event_id, c.string as category, e.stack_id, e.parent_stack_id, e.correlation_id,
    a.position as arg_position, a.type as arg_type, a.name as arg_name, a.value as arg_value,
    e.call_stack, e.line_info, a.extdata
from rocpd_arg a
join rocpd_event e on (e.id, e.guid) = (a.event_id, a.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid);

create view stream_args as
select a.id as argument_id, a.event_id, a.position as arg_position, a.type as arg_type,
    a.value as arg_value, s.id as stream_id, s.nid, p.pid, s.name as stream_name, s.extdata
from rocpd_arg a
join rocpd_info_stream s on (s.name, s.guid) = ('Stream ' || a.value, a.guid)
join rocpd_info_process p on (p.id, p.guid) = (s.pid, s.guid)
where a.name = 'stream';

create view memory_copies as
select m.id, m.guid, c.string as category, m.nid, p.pid, t.tid, m.start, m."end",
    m."end" - m.start as duration, s.string as name, r.string as region_name, m.stream_id,
    m.queue_id, w.name as stream_name, q.name as queue_name, m.size, d.name as dst_device,
    d.absolute_index as dst_agent_abs_index, d.logical_index as dst_agent_log_index,
    d.type_index as dst_agent_type_index, d.type as dst_agent_type, m.dst_address,
    o.name as src_device, o.absolute_index as src_agent_abs_index,
    o.logical_index as src_agent_log_index, o.type_index as src_agent_type_index,
    o.type as src_agent_type, m.src_address, e.stack_id, e.parent_stack_id,
    e.correlation_id as corr_id
from rocpd_memory_copy m
join rocpd_event e on (e.id, e.guid) = (m.event_id, m.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
join rocpd_string s on (s.id, s.guid) = (m.name_id, m.guid)
join rocpd_info_agent d on (d.id, d.guid) = (m.dst_agent_id, m.guid)
join rocpd_info_agent o on (o.id, o.guid) = (m.src_agent_id, m.guid)
join rocpd_info_process p on (p.id, p.guid) = (m.pid, m.guid)
join rocpd_info_thread t on (t.id, t.guid) = (m.tid, m.guid)
left join rocpd_string r on (r.id, r.guid) = (m.region_name_id, m.guid)
left join rocpd_info_stream w on (w.id, w.guid) = (m.stream_id, m.guid)
left join rocpd_info_queue q on (q.id, q.guid) = (m.queue_id, m.guid);

create view memory_allocations as
select m.id, m.guid, c.string as category, m.nid, p.pid, t.tid, m.start, m."end",
    m."end" - m.start as duration, m.type, m.level, a.name as agent_name,
    a.absolute_index as agent_abs_index, a.logical_index as agent_log_index,
    a.type_index as agent_type_index, a.type as agent_type, m.address, m.size, m.queue_id,
    q.name as queue_name, m.stream_id, w.name as stream_name, e.stack_id, e.parent_stack_id,
    e.correlation_id as corr_id
from rocpd_memory_allocate m
join rocpd_event e on (e.id, e.guid) = (m.event_id, m.guid)
join rocpd_string c on (c.id, c.guid) = (e.category_id, e.guid)
join rocpd_info_process p on (p.id, p.guid) = (m.pid, m.guid)
join rocpd_info_thread t on (t.id, t.guid) = (m.tid, m.guid)
left join rocpd_info_agent a on (a.id, a.guid) = (m.agent_id, m.guid)
left join rocpd_info_stream w on (w.id, w.guid) = (m.stream_id, m.guid)
left join rocpd_info_queue q on (q.id, q.guid) = (m.queue_id, m.guid);

create view scratch_memory as
select m.id, m.guid, m.nid, m.pid, m.type as operation, m.agent_name, m.agent_abs_index,
    m.agent_log_index, m.agent_type_index, m.agent_type, m.queue_id, m.tid,
    json_extract(a.extdata, '$.flags') as alloc_flags, m.start, m."end", m.duration, m.size,
    m.address, m.corr_id as correlation_id, m.stack_id, m.parent_stack_id, m.corr_id, m.category,
    e.extdata as event_extdata
from memory_allocations m
join rocpd_memory_allocate a on (a.id, a.guid) = (m.id, m.guid)
join rocpd_event e on (e.id, e.guid) = (a.event_id, a.guid)
where m.level = 'SCRATCH';

create view counters_collection as
select min(v.id) as id, v.guid, k.dispatch_id, k.kernel_id, v.event_id, k.corr_id as correlation_id,
    k.stack_id, k.parent_stack_id, k.pid, k.tid, d.agent_id, k.agent_abs_index, k.agent_log_index,
    k.agent_type_index, k.agent_type, k.queue_id, k.grid_x as grid_size_x, k.grid_y as grid_size_y,
    k.grid_z as grid_size_z, k.grid_x * k.grid_y * k.grid_z as grid_size, k.name as kernel_name,
    k.region as kernel_region, k.workgroup_x as workgroup_size_x, k.workgroup_y as workgroup_size_y,
    k.workgroup_z as workgroup_size_z,
    k.workgroup_x * k.workgroup_y * k.workgroup_z as workgroup_size, k.lds_size as lds_block_size,
    k.scratch_size, k.vgpr_count, k.accum_vgpr_count, k.sgpr_count, i.name as counter_name,
    i.symbol as counter_symbol, i.component, i.description, i.block, i.expression, i.value_type,
    i.id as counter_id, sum(v.value) as value, k.start, k."end", i.is_constant, i.is_derived,
    k.duration, k.category, k.nid, v.extdata, k.code_object_id
from rocpd_pmc_event v
join rocpd_info_pmc i on (i.id, i.guid) = (v.pmc_id, v.guid)
join rocpd_kernel_dispatch d on (d.event_id, d.guid) = (v.event_id, v.guid)
join kernels k on (k.id, k.guid) = (d.id, d.guid)
group by v.guid, d.id, i.id;

-- These two give their durations in microseconds.
create view top_kernels as
select name, count(*) as total_calls, total(duration) / 1000 as total_duration,
    avg(duration) / 1000 as average,
    total(duration) * 100 / sum(total(duration)) over () as percentage
from kernels group by name order by total_duration desc;

create view top as
select name, count(*) as total_calls, total(duration) / 1000 as total_duration,
    avg(duration) / 1000 as average,
    total(duration) * 100 / sum(total(duration)) over () as percentage
from (
    select name, duration from kernels
    union all select name, duration from memory_copies
    union all select name, duration from regions
) group by name order by total_duration desc;

-- As upstream defines it, overlapping work counts twice.
create view busy as
with work as (
    select guid, agent_id, start, "end" from rocpd_kernel_dispatch
    union all select guid, dst_agent_id, start, "end" from rocpd_memory_copy
), wall as (select max("end") - min(start) as time from work)
select w.agent_id, a.type, sum(w."end" - w.start) as GpuTime, wall.time as WallTime,
    total(w."end" - w.start) / wall.time as Busy
from work w join rocpd_info_agent a on (a.id, a.guid) = (w.agent_id, w.guid) join wall
group by w.guid, w.agent_id;
