; The pages of the setup. A silent run shows none, and calls none of these functions.

Page custom ShowOptions LeaveOptions

!define MUI_PAGE_CUSTOMFUNCTION_PRE SkipIfElevated
!define MUI_PAGE_CUSTOMFUNCTION_LEAVE LeaveFolder
!insertmacro MUI_PAGE_DIRECTORY

!insertmacro MUI_PAGE_INSTFILES

!ifdef PACK_MEGABYTES
  !define MUI_FINISHPAGE_TEXT_LARGE
  !define MUI_FINISHPAGE_TEXT "$(^NameDA) has been installed.$\r$\n$\r$\nTo use a graphics card, \
    it needs extra files of up to ${PACK_MEGABYTES} MB. Nothing is downloaded if this computer \
    has them already, or has no suitable card."
  !define MUI_FINISHPAGE_RUN
  !define MUI_FINISHPAGE_RUN_TEXT "&Get these files now"
  !define MUI_FINISHPAGE_RUN_FUNCTION GetPack
!endif
!define MUI_FINISHPAGE_NOREBOOTSUPPORT
!insertmacro MUI_PAGE_FINISH

!insertmacro MUI_LANGUAGE English

Var AllUsersButton
!ifdef HAS_COMMANDS
  Var PathBox
!endif

Function SkipIfElevated
  ${If} $Elevated = 1
    Abort
  ${EndIf}
FunctionEnd

Function ShowOptions
  ${If} $Elevated = 1
    Abort
  ${EndIf}
  !insertmacro MUI_HEADER_TEXT "Install $(^NameDA)" "Version ${VERSION}"
  nsDialogs::Create 1018
  Pop $0

  ${NSD_CreateLabel} 0 0 100% 28u $Description
  Pop $0
  ; Otherwise "&" would underline the next letter.
  ${NSD_AddStyle} $0 ${SS_NOPREFIX}

  ${NSD_CreateRadioButton} 0 34u 100% 12u "Install only for &me"
  Pop $1
  ${NSD_CreateRadioButton} 0 50u 100% 12u "Install for &all users (needs an administrator)"
  Pop $AllUsersButton
  ${If} $AllUsers = 1
    ${NSD_Check} $AllUsersButton
  ${Else}
    ${NSD_Check} $1
  ${EndIf}

  !ifdef HAS_COMMANDS
    ${NSD_CreateCheckbox} 0 76u 100% 12u "Make its commands available in a terminal (add to &PATH)"
    Pop $PathBox
    ${If} $AddToPath = 1
      ${NSD_Check} $PathBox
    ${EndIf}
  !endif

  ${If} $Installed != ""
    ReadRegStr $1 SHCTX "${APPS_KEY}" DisplayVersion
    ${NSD_CreateLabel} 0 104u 100% 24u \
      "Version $1 is installed. It will be replaced, unless you change who the app is for."
    Pop $0
  ${EndIf}
  nsDialogs::Show
FunctionEnd

Function LeaveOptions
  !ifdef HAS_COMMANDS
    ${NSD_GetState} $PathBox $AddToPath
  !endif
  ${NSD_GetState} $AllUsersButton $0
  ${If} $0 <> $AllUsers
    StrCpy $AllUsers $0
    Call ReadInstallation
    Call ProposeFolder
  ${EndIf}
FunctionEnd

; The setup starts without an administrator's rights, so that a user who lacks them can run it. For
; all users, it starts itself again with those rights, and passes on the answers.
Function LeaveFolder
  Call CheckFolder
  !insertmacro ReadIsAdmin
  ${If} $AllUsers = 0
  ${OrIf} $0 <> 0
    Return
  ${EndIf}
  StrCpy $0 /NoPath
  ${If} $AddToPath = 1
    StrCpy $0 /AddToPath
  ${EndIf}
  ClearErrors
  ExecShell runas $EXEPATH "/Elevated /AllUsers $0 /D=$INSTDIR"
  ${If} ${Errors}
    ; The user has said no, and may go back and choose again.
    Abort
  ${EndIf}
  SetErrorLevel 0
  Quit
FunctionEnd
