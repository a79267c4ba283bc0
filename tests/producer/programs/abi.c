/* The whole C ABI, from C. Prints what callbacks and calls returned. */
#include <hrrstream.h>
#include <inttypes.h>
#include <stdio.h>

static hrrs_event named(const char* name) {
  hrrs_event event = {0};
  event.name = hrrs_cstr(name);
  return event;
}

static void tell(const hrrs_call* call, void* user) {
  printf("%s %" PRIu64 " %.*s\n", (const char*)user, call->id, (int)call->external.size,
         call->external.data);
}

int main(void) {
  hrrs_field fields[] = {hrrs_int("n", 1), hrrs_string("status", "started")};
  hrrs_field at_end[] = {hrrs_string("status", "ok"), hrrs_double("loss", 0.25)};
  hrrs_span outer, task;
  hrrs_event event = named("outer");
  char token[HRRS_TOKEN_SIZE], digest[HRRS_DIGEST_SIZE];
  const uint64_t callback = hrrs_add_callback(hrrs_cstr("tasks"), tell, tell, "called");

  hrrs_name_thread(hrrs_cstr("the main one"));
  hrrs_push_external(hrrs_cstr("req-1"));
  hrrs_enter(&outer, &event);
  hrrs_token(hrrs_current(), hrrs_current_external(), token);

  event = named("task");
  event.category = hrrs_cstr("tasks");
  event.track = hrrs_cstr("worker-3");
  event.fields = fields;
  event.field_count = 2;
  hrrs_begin_at(&task, &event, 1000);
  hrrs_pop_external();
  event = named("link");
  event.parent = outer.id;
  hrrs_link(task.id, &event);
  hrrs_end_at(&task, 1500, at_end, 2);
  hrrs_end(&task, NULL, 0);
  hrrs_remove_callback(callback);
  hrrs_end(&outer, NULL, 0);

  event = named("by token");
  if (hrrs_set_parent(&event, hrrs_cstr("no token")) || !hrrs_set_parent(&event, hrrs_cstr(token)))
    return 1;
  hrrs_record(&event, 2000, 2300);
  event = named("by traceparent");
  hrrs_set_parent(&event, hrrs_cstr("00-000102030405060708090a0b0c0d0e0f-00000000000000ff-01"));
  hrrs_counter(&event, 2.5);

  hrrs_mark(NULL);
  hrrs_end(NULL, NULL, 0);
  hrrs_blob("payload", 7, digest);
  printf("%s\n", digest);
  return !hrrs_flush(60000);
}
