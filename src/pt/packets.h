// Reads Intel PT packets. The few kinds that make up nearly all of a stream are read in line;
// libipt reads the rest.
#pragma once

#include <glib.h>
#include <intel-pt.h>
#include <stdbool.h>
#include <string.h>

enum {
	PSB_SIZE = 16
};

struct packets {
	const uint8_t *data, *at, *end;
	struct pt_packet_decoder *decoder;
	uint64_t ip; // The last one seen, which later ones are compressed against.
};

void packets_init(struct packets *packets, const uint8_t *data, size_t size);
void packets_clear(struct packets *packets);

// The offset of the first sync point, or `size`.
size_t packets_find_sync(const uint8_t *data, size_t size);

// Returns 0, -pte_eos if the data ends first, or another error of libipt's.
int packets_next_rare(struct packets *packets, struct pt_packet *packet);

// The same, but faster. Sets no `size`, and gives each IP in full.
static inline int packets_next(struct packets *packets, struct pt_packet *packet)
{
	const uint8_t *at = packets->at;
	if (G_UNLIKELY(packets->end - at < 1 + (ptrdiff_t)sizeof(uint64_t)))
		return packets_next_rare(packets, packet);
	unsigned opcode = at[0];
	if (!(opcode & 1) && opcode > 2) {
		packet->type = ppt_tnt_8;
		packet->payload.tnt.bit_size = 30 - __builtin_clz(opcode);
		packet->payload.tnt.payload =
			opcode >> 1 & ((1 << packet->payload.tnt.bit_size) - 1);
		packets->at += 1;
	} else if ((opcode & 7) == 3) {
		packet->type = ppt_cyc;
		packet->payload.cyc.value = opcode >> 3;
		packets->at += 1;
	} else if ((opcode & 7) == 7 && !(at[1] & 1)) {
		packet->type = ppt_cyc;
		packet->payload.cyc.value = opcode >> 3 | at[1] << 4;
		packets->at += 2;
	} else if (opcode == 0x2d || opcode == 0x4d || opcode == 0xcd) {
		unsigned size = opcode == 0xcd ? 8 : opcode >> 4;
		uint64_t bytes, kept = size == 8 ? 0 : UINT64_MAX << 8 * size;
		memcpy(&bytes, at + 1, sizeof(bytes));
		packets->ip = (packets->ip & kept) | (bytes & ~kept);
		packet->type = ppt_tip;
		packet->payload.ip = (struct pt_packet_ip){ pt_ipc_full, packets->ip };
		packets->at += 1 + size;
	} else if (opcode == 0x59) {
		packet->type = ppt_mtc;
		packet->payload.mtc.ctc = at[1];
		packets->at += 2;
	} else if (opcode == 0) {
		packet->type = ppt_pad;
		packets->at += 1;
	} else {
		return packets_next_rare(packets, packet);
	}
	return 0;
}
