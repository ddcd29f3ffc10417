// What a kernel that was compiled for the host calls in the stand-in.
#pragma once

extern "C" {

struct StandInIndex {
  unsigned x, y, z;
};

StandInIndex stand_in_thread();
StandInIndex stand_in_block();
void stand_in_barrier();
unsigned stand_in_shuffle(unsigned mask, unsigned value, int lane_bits);

// The instructions of `asm` statements, with _ for each dot.
float ptx_cvt_f32_f16(unsigned short bits);
unsigned short ptx_cvt_rn_f16_f32(float value);

// What each compiled kernel NAME exports, as NAME_entry.
struct StandInEntry {
  void (*run)(const void* arguments);
  unsigned long argument_size;
  unsigned max_threads;
};
}
