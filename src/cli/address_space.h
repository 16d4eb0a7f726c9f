/* Starts and ends the program under a limit on address space, where OpenBLAS would spin and MPI would crash. */
#ifndef CLI_ADDRESS_SPACE_H
#define CLI_ADDRESS_SPACE_H

/* Call it first in main. Exits with a message if there is too little room to start MPI. */
void address_space_check(void);

/* Notes the code to exit with if OpenBLAS holds up the exit, and returns it. */
int address_space_note_exit(int code);

#endif
