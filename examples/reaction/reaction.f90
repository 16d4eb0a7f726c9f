! A heat solver with haloed fields, in slabs over the ranks, whose burning rate comes from a model made in PyTorch.
!   mpifort -O2 reaction.f90 $(pkg-config --cflags --libs shale-fortran) -o reaction && mpirun -np 3 ./reaction
program reaction
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  use mpi_f08
  use shale
  implicit none
  integer, parameter :: nx = 16, ny = 12, planes = 20, steps = 40
  real(real64), parameter :: dt = 0.1_real64
  real(real64), allocatable :: t(:, :, :), fuel(:, :, :), rate(:, :, :), x(:, :), y(:, :)
  real(real64) :: fuel_left
  type(shale_context) :: context
  type(shale_model) :: model
  type(shale_workspace) :: workspace
  integer :: provided, me, ranks, first, nz, k, step

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (ranks > planes) error stop 'more ranks than planes'
  first = planes*me/ranks
  nz = planes*(me + 1)/ranks - first
  allocate (t(0:nx + 1, 0:ny + 1, 0:nz + 1), fuel(0:nx + 1, 0:ny + 1, 0:nz + 1), source=0.0_real64)
  allocate (rate(nx, ny, nz), x(2, nx*ny*nz), y(1, nx*ny*nz))
  fuel(1:nx, 1:ny, 1:nz) = 1
  do k = 1, nz
    t(1:nx, 1:ny, k) = real(first + k, real64)/planes
  end do

  call check(shale_context_create(MPI_COMM_WORLD, context))
  call check(shale_model_load(context, 'model.yaml', model, 'weights: weights.safetensors'))
  call check(shale_workspace_create(model, workspace, 'dtype: float64'))

  do step = 1, steps
    ! Each field's interior becomes one feature. No other rank takes part in the prediction.
    call check(shale_pack(t(1:nx, 1:ny, 1:nz), x(1, :)))
    call check(shale_pack(fuel(1:nx, 1:ny, 1:nz), x(2, :)))
    call check(shale_workspace_predict(workspace, x, y))
    call check(shale_unpack(rate, y(1, :)))

    call exchange_halos()
    t(1:nx, 1:ny, 1:nz) = t(1:nx, 1:ny, 1:nz) + dt*(rate - 6*t(1:nx, 1:ny, 1:nz) &
                          + t(:nx - 1, 1:ny, 1:nz) + t(2:, 1:ny, 1:nz) + t(1:nx, :ny - 1, 1:nz) + t(1:nx, 2:, 1:nz) &
                          + t(1:nx, 1:ny, :nz - 1) + t(1:nx, 1:ny, 2:))
    fuel(1:nx, 1:ny, 1:nz) = fuel(1:nx, 1:ny, 1:nz) - dt*rate
  end do
  call MPI_Allreduce(sum(fuel)/(nx*ny*planes), fuel_left, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  if (me == 0) print '(a, f9.6)', 'fuel left', fuel_left

  call shale_workspace_destroy(workspace)
  call shale_model_destroy(model)
  call shale_context_destroy(context)
  call MPI_Finalize()

contains

  subroutine check(status)
    integer, intent(in) :: status
    if (status == SHALE_OK) return
    write (error_unit, '(2a)') 'reaction: ', shale_error_message()
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine

  ! The walls stay cold.
  subroutine exchange_halos()
    integer :: below, above
    below = merge(me - 1, MPI_PROC_NULL, me > 0)
    above = merge(me + 1, MPI_PROC_NULL, me < ranks - 1)
    call MPI_Sendrecv(t(:, :, 1), size(t(:, :, 1)), MPI_DOUBLE_PRECISION, below, 0, &
                      t(:, :, nz + 1), size(t(:, :, 1)), MPI_DOUBLE_PRECISION, above, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(t(:, :, nz), size(t(:, :, 1)), MPI_DOUBLE_PRECISION, above, 1, &
                      t(:, :, 0), size(t(:, :, 1)), MPI_DOUBLE_PRECISION, below, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine
end program
